// SPDX-License-Identifier: GPL-2.0-only

//! The handlers that the kernel calls while an instance traces. Any of them may run in an NMI.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

mod counter;
mod error_probe;
mod function;
mod graph;
mod sched_probe;
mod shadow_stacks;
mod triggers;

pub(crate) use counter::Counter;
pub(crate) use error_probe::ErrorProbe;
pub(crate) use function::FunctionTracer;
pub(crate) use graph::GraphTracer;
pub(crate) use sched_probe::SchedProbe;
pub(crate) use shadow_stacks::{CallGraph, CaptureStats, Consumer, ShadowStackTracer};
pub(crate) use triggers::{TriggerRunner, Triggers};

rftrace_ffi::link_trampolines!(
    recorder: crate::recorder::Recorder,
    function: FunctionTracer,
    graph: GraphTracer
);
