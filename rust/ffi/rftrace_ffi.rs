// SPDX-License-Identifier: GPL-2.0-only

//! Every call that rftrace makes into the kernel's C, behind safe types that own what they register.
//!
//! Differences between kernels end here. They are told apart by what the headers offer, not by
//! version numbers, wherever a header shows the difference.

mod bindings;

pub mod arch;
pub mod clock;
pub mod context;
pub mod cpu;
pub mod crash;
pub mod hooks;
pub mod locks;
pub mod memory;
pub mod modules;
pub mod parameters;
pub mod per_cpu;
pub mod rcu;
pub mod sched;
pub mod suspend;
pub mod symbols;
pub mod tasks;
pub mod tracefs;
pub mod user;
pub mod worker;

/// What `pr_err!` starts with. `module!` defines this only in its own crate.
const __LOG_PREFIX: &[u8] = b"rftrace\0";
