// SPDX-License-Identifier: MIT OR Apache-2.0

//! The [`Machine`] that the tracers share.

use anyhow::{ensure, Context, Result};
use rftrace_testkit::module;
use rftrace_testkit::tracefs::FTRACE;
use std::path::Path;

/// The use of the kernel's tracer and of both modules. Dropping it puts back what it found.
pub struct Machine {
    clock: String,
    tracing_on: String,
}

impl Machine {
    pub fn claim(workload: &Path) -> Result<Self> {
        let tracer = FTRACE.read("current_tracer");
        let tracer = tracer.context("this needs root, and tracefs at /sys/kernel/tracing")?;
        ensure!(
            tracer == "nop\n"
                && FTRACE.read("set_ftrace_filter")?.starts_with("#### all")
                && FTRACE.read("set_ftrace_pid")? == "no pid\n"
                && FTRACE.read("set_graph_function")?.starts_with("#### all"),
            "the kernel's tracer is in use: set it to nop and clear its filters first"
        );
        ensure!(!module::is_loaded("rftrace"), "unload rftrace first");

        let clocks = FTRACE.read("trace_clock")?;
        let clock = clocks.split(['[', ']']).nth(1).context("no clock is set")?;
        let (clock, tracing_on) = (clock.into(), FTRACE.read("tracing_on")?);
        module::load(workload, "")?;
        Ok(Self { clock, tracing_on })
    }

    fn restore(&self) -> Result<()> {
        FTRACE.set("current_tracer", "nop")?;
        for list in ["set_ftrace_filter", "set_ftrace_pid", "set_graph_function"] {
            FTRACE.truncate(list)?;
        }
        FTRACE.set("trace_clock", &self.clock)?;
        FTRACE.write("tracing_on", &self.tracing_on)?;
        if module::is_loaded("rftrace") {
            module::unload("rftrace")?;
        }
        module::unload("workload")
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            eprintln!("could not restore the tracing settings: {error:#}");
        }
    }
}
