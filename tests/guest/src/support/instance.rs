// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Instance`] is a directory in `instances/` that a test has made.

use super::{undo, RFTRACE};
use anyhow::{Context, Result};
use rftrace_testkit::tracefs::Tracefs;
use std::fs;
use std::ops::Deref;

/// It is removed on drop, unless it has gone already.
pub struct Instance(Tracefs);

impl Instance {
    pub fn create(name: &str) -> Result<Self> {
        Self::create_in(RFTRACE, name)
    }

    /// For one of the kernel's own, `top` is `FTRACE`.
    pub fn create_in(top: Tracefs, name: &str) -> Result<Self> {
        let tracefs = top.instance(name);
        fs::create_dir(tracefs.path("")).with_context(|| format!("making the instance {name}"))?;
        Ok(Self(tracefs))
    }

    pub fn remove(&self) -> Result<()> {
        let path = self.path("");
        fs::remove_dir(&path).with_context(|| format!("removing {}", path.display()))
    }
}

impl Deref for Instance {
    type Target = Tracefs;

    fn deref(&self) -> &Tracefs {
        &self.0
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.path("").exists() {
            undo(self.remove());
        }
    }
}

/// Removes those that a failed test or a killed command has left.
pub fn remove_all() -> Result<()> {
    for entry in fs::read_dir(RFTRACE.path("instances"))? {
        let path = entry?.path();
        fs::remove_dir(&path).with_context(|| format!("removing {}", path.display()))?;
    }
    Ok(())
}
