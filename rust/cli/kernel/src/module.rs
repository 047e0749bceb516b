// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loading the module when it is not there yet.

use crate::tracer_dir::{TOP_LEVEL, TRACEFS};
use anyhow::{anyhow, bail, ensure, Context, Result};
use rustix::{
    io::Errno,
    mount::{mount, MountFlags},
};
use std::{
    env,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub(crate) const FTRACE_ENABLED: &str = "/proc/sys/kernel/ftrace_enabled";

const IDLE_PARAMETERS: &std::ffi::CStr = c"tracer=nop";

pub(crate) fn is_loaded() -> bool {
    Path::new("/sys/module/rftrace").exists()
}

/// The file that the user has named in place of an installed module.
pub(crate) fn chosen_file() -> Option<PathBuf> {
    let file = env::var_os("RFTRACE_KO").filter(|file| !file.is_empty());
    file.map(PathBuf::from)
}

/// Like [`ensure_loaded`], for commands that only look at a tracer that is running.
pub(crate) fn require_loaded() -> Result<()> {
    ensure!(
        is_loaded(),
        "the rftrace module is not loaded, so no tracer is running"
    );
    ensure_loaded()
}

/// Mounts tracefs and loads the module, idle, as far as that is needed.
pub(crate) fn ensure_loaded() -> Result<()> {
    let probe = || fs::metadata(format!("{TOP_LEVEL}/README")).map(drop);
    match probe().map_err(|error| error.kind()) {
        Ok(()) => return Ok(()),
        Err(ErrorKind::NotFound) if rustix::process::geteuid().is_root() => {}
        Err(_) => bail!("tracing the kernel takes root; try again with sudo"),
    }
    if !is_loaded() {
        match chosen_file() {
            Some(file) => load_file(&file)?,
            None => load_installed()?,
        }
    }
    if !Path::new(TRACEFS).join("README").exists() {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("tracefs", TRACEFS, "tracefs", flags, None)
            .with_context(|| format!("cannot mount tracefs on {TRACEFS}"))?;
    }
    probe().with_context(|| format!("the module is loaded, but {TOP_LEVEL} is out of reach"))
}

fn load_file(path: &Path) -> Result<()> {
    let name = path.display();
    let file =
        File::open(path).with_context(|| format!("cannot open {name}, which RFTRACE_KO names"))?;
    let advice = match rustix::system::finit_module(file, IDLE_PARAMETERS, 0) {
        Ok(()) | Err(Errno::EXIST) => return Ok(()),
        Err(Errno::NOEXEC) => "it is not an uncompressed module for this kernel".into(),
        Err(Errno::KEYREJECTED | Errno::NOKEY) => {
            "it is not signed by a key that this kernel trusts".into()
        }
        Err(errno) => errno.to_string(),
    };
    bail!("cannot load {name}: {advice}; 'dmesg' and 'rftrace doctor' say more")
}

/// Runs `modprobe`, which lives outside some users' `PATH`. The error is what it printed.
pub(crate) fn modprobe(arguments: &[&str]) -> Result<()> {
    let places = ["/sbin/modprobe", "/usr/sbin/modprobe"];
    let program = places.into_iter().find(|place| Path::new(place).exists());
    let output = Command::new(program.unwrap_or("modprobe"))
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .context("cannot run modprobe")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(())
}

/// A module in the current folder is only suggested: anyone may have put it there.
fn load_installed() -> Result<()> {
    modprobe(&["rftrace", IDLE_PARAMETERS.to_str()?]).map_err(|error| {
        let advice = if Path::new("rftrace.ko").exists() {
            "To use the one in this folder: insmod rftrace.ko tracer=nop"
        } else {
            "'rftrace doctor' says how to get it."
        };
        anyhow!("cannot load the rftrace module: {error:#}\n{advice}")
    })
}
