// SPDX-License-Identifier: GPL-2.0-only

//! The choice of tracers, and attaching one to the kernel.

mod commands;
mod counter;
mod following;
mod function;
mod graph;

pub(crate) use commands::{CommandRunner, Triggers};
pub(crate) use counter::Counter;
pub(crate) use following::{CallGraph, CaptureStats, Following, Purpose};
pub(crate) use graph::GraphTracer;

use crate::recorder::Recorder;
use function::FunctionTracer;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{config::input::InputError, read::text::Layout};
use rftrace_ffi::{
    fgraph,
    ftrace::{self, Sites},
    symbols::Kallsyms,
};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Tracer {
    #[default]
    Nop,
    Function,
    Graph,
    CallGraph,
    Capture,
}

impl Tracer {
    /// In the order of ftrace's `available_tracers`: the simplest last.
    pub(crate) const ALL: [Self; 5] = [
        Self::Capture,
        Self::CallGraph,
        Self::Graph,
        Self::Function,
        Self::Nop,
    ];

    pub(crate) fn parse(name: &[u8]) -> Result<Self, InputError> {
        let tracer = Self::ALL.into_iter().find(|t| t.name().as_bytes() == name);
        tracer.ok_or(InputError::NotListedIn("available_tracers"))
    }

    /// The opposite of `as u8`.
    pub(crate) fn numbered(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&tracer| tracer as u8 == number)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Nop => "nop",
            Self::Function => "function",
            Self::Graph => "function_graph",
            Self::CallGraph => "call_graph",
            Self::Capture => "capture",
        }
    }

    /// Whether it hears of returns.
    pub(crate) fn takes_durations(self) -> bool {
        !matches!(self, Self::Nop | Self::Function)
    }

    pub(crate) fn layout(self) -> Layout {
        match self.takes_durations() {
            true => Layout::Graph,
            false => Layout::Flat,
        }
    }

    /// Has `sites` call this tracer, if it has callbacks. `graph` is there if it takes durations.
    pub(crate) fn attach(
        self,
        symbols: &Kallsyms,
        recorder: &Arc<Recorder>,
        graph: Option<&GraphTracer>,
        sites: Sites<'_>,
    ) -> Result<Option<Attachment>> {
        Ok(match (self, graph) {
            (Self::Function, _) => {
                let tracer = FunctionTracer(recorder.clone());
                let registration = ftrace::Registration::new(symbols, tracer, sites)?;
                Some(Attachment::Function(registration))
            }
            (_, Some(tracer)) => {
                let registration = fgraph::Registration::new(symbols, tracer.clone(), sites)?;
                Some(Attachment::Graph(registration))
            }
            (_, None) => None,
        })
    }
}

/// A tracer that the kernel is calling. Dropping it stops that.
pub(crate) enum Attachment {
    Function(ftrace::Registration<FunctionTracer>),
    Graph(fgraph::Registration<GraphTracer>),
}

impl Attachment {
    pub(crate) fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        match self {
            Self::Function(registration) => registration.set_sites(sites),
            Self::Graph(registration) => registration.set_sites(sites),
        }
    }
}
