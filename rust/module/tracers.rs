// SPDX-License-Identifier: GPL-2.0-only

//! The choice of tracers, and attaching one to the kernel.

mod commands;
mod function;
mod graph;

pub(crate) use commands::{CommandRunner, Commands};

use crate::recorder::Recorder;
use function::FunctionTracer;
use graph::GraphTracer;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{input::Refusal, text::Layout};
use rftrace_ffi::{
    fgraph,
    ftrace::{self, Sites},
    symbols::Symbols,
};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Tracer {
    #[default]
    Nop,
    Function,
    Graph,
}

impl Tracer {
    /// In the order of ftrace's `available_tracers`.
    pub(crate) const ALL: [Self; 3] = [Self::Graph, Self::Function, Self::Nop];

    pub(crate) fn parse(name: &[u8]) -> Result<Self, Refusal> {
        let tracer = Self::ALL.into_iter().find(|t| t.name().as_bytes() == name);
        tracer.ok_or(Refusal::NotListedIn("available_tracers"))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Nop => "nop",
            Self::Function => "function",
            Self::Graph => "function_graph",
        }
    }

    pub(crate) fn layout(self) -> Layout {
        match self {
            Self::Nop | Self::Function => Layout::Flat,
            Self::Graph => Layout::Graph,
        }
    }

    /// Has `sites` call this tracer, if it has callbacks.
    pub(crate) fn attach(
        self,
        symbols: &Symbols,
        recorder: &Arc<Recorder>,
        sites: Sites<'_>,
    ) -> Result<Option<Attachment>> {
        let recorder = recorder.clone();
        Ok(match self {
            Self::Nop => None,
            Self::Function => {
                let registration =
                    ftrace::Registration::new(symbols, FunctionTracer(recorder), sites);
                Some(Attachment::Function(registration?))
            }
            Self::Graph => {
                let tracer = GraphTracer::new(recorder);
                let registration = fgraph::Registration::new(symbols, tracer, sites);
                Some(Attachment::Graph(registration?))
            }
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
