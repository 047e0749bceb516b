// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What callbacks run, and the memory that they write. A callback never locks, allocates or panics,
//! and an NMI may interrupt it anywhere. The methods that set that memory up, grow it or copy it out
//! run in a task.

pub mod call_graph;
pub mod capture;
pub mod clock;
pub mod depth;
pub mod fetch;
pub mod flags;
pub mod hot_counters;
pub mod overhead;
pub mod ring;
pub mod shadow_stack;
pub mod site_set;
pub mod sleep;
pub mod unreturned;
pub mod waits;

#[cfg(test)]
#[path = "tests/sim/mod.rs"]
mod sim;
