// SPDX-License-Identifier: MIT OR Apache-2.0

//! Brings a guest's ingredients up to date through `scripts/`, which print the paths of what they made.

use crate::options::Kernel;
use anyhow::{anyhow, ensure, Context, Result};
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Builds things for one kernel.
pub struct Builder {
    repo: PathBuf,
    kernel: &'static OsStr,
}

impl Builder {
    pub fn new(kernel: Kernel) -> Result<Self> {
        let repo = env::var_os("RFTRACE_REPO").context("start this program through qemu/run")?;
        Ok(Self {
            repo: repo.into(),
            kernel: kernel.name().as_ref(),
        })
    }

    pub fn vmlinuz(&self) -> Result<PathBuf> {
        Ok(only(self.script("kernel", &[self.kernel])?)?.join("vmlinuz"))
    }

    /// The statically linked program of a Cargo package.
    pub fn program(&self, package: &str) -> Result<PathBuf> {
        only(self.script("build-static", &[package.as_ref()])?)
    }

    pub fn rftrace_module(&self) -> Result<PathBuf> {
        match env::var_os("RFTRACE_KO") {
            Some(prebuilt) if !prebuilt.is_empty() => Ok(prebuilt.into()),
            _ => only(self.modules(&self.repo)?),
        }
    }

    pub fn modules(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        self.script("build-module", &[self.kernel, folder.as_ref()])
    }

    fn script(&self, name: &str, args: &[&OsStr]) -> Result<Vec<PathBuf>> {
        let output = Command::new(self.repo.join("scripts").join(name))
            .args(args)
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("starting scripts/{name}"))?;
        ensure!(
            output.status.success(),
            "scripts/{name} {} failed",
            args.join(" ".as_ref()).to_string_lossy()
        );
        let lines = output.stdout.split(|&byte| byte == b'\n');
        Ok(lines
            .filter(|line| !line.is_empty())
            .map(|line| OsStr::from_bytes(line).into())
            .collect())
    }
}

fn only(paths: Vec<PathBuf>) -> Result<PathBuf> {
    let [path] = <[_; 1]>::try_from(paths)
        .map_err(|paths| anyhow!("expected one product, got {paths:?}"))?;
    Ok(path)
}
