// SPDX-License-Identifier: MIT OR Apache-2.0

//! A directory of tracer control files.

use crate::capture::{self, Tree};
use crate::profile::Profile;
use crate::stats::Stats;
use crate::text::Trace;
use crate::{function, graph};
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tracefs(&'static str);

pub const FTRACE: Tracefs = Tracefs("/sys/kernel/tracing");
pub const RFTRACE: Tracefs = Tracefs("/sys/kernel/tracing/rftrace");

impl Tracefs {
    /// The directory of an instance, which need not exist. Its path is leaked, to keep `Copy`.
    pub fn instance(self, name: &str) -> Self {
        Self(format!("{}/instances/{name}", self.0).leak())
    }

    pub fn path(self, name: &str) -> PathBuf {
        Path::new(self.0).join(name)
    }

    pub fn open(self, name: &str) -> Result<File> {
        File::open(self.path(name)).with_context(|| format!("opening {name}"))
    }

    pub fn read(self, name: &str) -> Result<String> {
        fs::read_to_string(self.path(name)).with_context(|| format!("reading {name}"))
    }

    pub fn lines(self, name: &str) -> Result<Vec<String>> {
        Ok(self.read(name)?.lines().map(String::from).collect())
    }

    /// Opens a file as the shell's `>` does.
    pub fn create(self, name: &str) -> Result<File> {
        File::create(self.path(name)).with_context(|| format!("truncating {name}"))
    }

    /// Like `printf BYTES > name`.
    pub fn write(self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        let written = self.create(name)?.write_all(bytes.as_ref());
        written.with_context(|| format!("writing to {name}"))
    }

    /// Like `echo value > name`.
    pub fn set(self, name: &str, value: impl ToString) -> Result<()> {
        self.write(name, value.to_string() + "\n")
    }

    /// Like `echo value >> name`.
    pub fn append(self, name: &str, value: impl ToString) -> Result<()> {
        let line = value.to_string() + "\n";
        let file = File::options().append(true).open(self.path(name));
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .with_context(|| format!("appending to {name}"))
    }

    /// Like `: > name`.
    pub fn truncate(self, name: &str) -> Result<()> {
        self.create(name).map(drop)
    }

    /// Traces the functions that `filter` names. It is set first, so that no others are patched.
    pub fn start(self, tracer: &str, filter: &str) -> Result<()> {
        self.set("set_ftrace_filter", filter)?;
        self.set("current_tracer", tracer)
    }

    pub fn function_trace(self) -> Result<Trace<function::Event>> {
        Trace::parse(&self.read("trace")?)
    }

    pub fn graph_trace(self) -> Result<Trace<graph::Event>> {
        Trace::parse(&self.read("trace")?)
    }

    pub fn captured(self, name: &str) -> Result<Vec<Tree>> {
        capture::trees(&self.read(name)?)
    }

    pub fn profile(self, name: &str) -> Result<Profile> {
        self.read(name)?.parse()
    }

    pub fn cpu_stats(self, cpu: usize) -> Result<Stats> {
        self.read(&format!("per_cpu/cpu{cpu}/stats"))?.parse()
    }

    /// The sum over all CPUs.
    pub fn stats(self) -> Result<Stats> {
        let cpus = fs::read_dir(self.path("per_cpu"))?;
        cpus.map(|cpu| fs::read_to_string(cpu?.path().join("stats"))?.parse())
            .sum()
    }
}
