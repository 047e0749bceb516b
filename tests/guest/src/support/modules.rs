// SPDX-License-Identifier: MIT OR Apache-2.0

//! The modules in the guest's working directory.

use super::{kernel, FTRACE, RFTRACE};
use anyhow::Result;
use rftrace_testkit::{matrix::Hook, module};
use std::fs;

pub fn load(parameters: &str) -> Result<()> {
    match kernel::hook() {
        Hook::Auto => module::load("rftrace.ko", parameters),
        Hook::Ftrace => module::load("rftrace.ko", &format!("hook=ftrace {parameters}")),
    }
}

pub fn unload() -> Result<()> {
    module::unload("rftrace")
}

/// Loads the workload, and loads or unloads rftrace, unless that is so already.
pub fn prepare(with_rftrace: bool) -> Result<()> {
    if !module::is_loaded("workload") {
        module::load("workload.ko", "")?;
    }
    match (module::is_loaded("rftrace"), with_rftrace) {
        (false, true) => load("tracer=nop"),
        (true, false) => unload(),
        _ => Ok(()),
    }
}

#[track_caller]
pub fn assert_nothing_left() -> Result<()> {
    assert!(!module::is_loaded("rftrace"));
    assert!(!RFTRACE.path("").exists());
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    assert_eq!(fs::read_to_string("/sys/kernel/debug/kprobes/list")?, "");
    Ok(())
}

/// `plugin_a` or `plugin_b`, loaded until dropped.
pub struct Plugin(&'static str);

impl Plugin {
    pub fn load(name: &'static str) -> Result<Self> {
        module::load(format!("{name}.ko"), "")?;
        Ok(Self(name))
    }

    /// Calls its `plugin_helper` from `plugin_call`.
    pub fn call(&self, times: u32) -> Result<()> {
        let parameter = format!("/sys/module/{}/parameters/call", self.0);
        Ok(fs::write(parameter, times.to_string())?)
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        super::undo(module::unload(self.0));
    }
}
