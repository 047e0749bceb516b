// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What callbacks run. Nothing here locks, allocates or panics, and an NMI may interrupt any of it.

pub mod call_graph;
pub mod capture;
pub mod depth;
pub mod flags;
pub mod hot_counters;
pub mod overhead;
pub mod ring;
pub mod shadow_stack;
pub mod site_set;
pub mod sleep;
pub mod unreturned;

#[cfg(test)]
#[path = "tests/sim/mod.rs"]
mod sim;
