// SPDX-License-Identifier: GPL-2.0-only

//! The ways in which the kernel calls rftrace while it traces.

pub mod calibration;
pub mod fetch;
pub mod fgraph;
pub mod ftrace;
pub mod recursion;
pub mod tracepoints;
pub mod trampoline;
