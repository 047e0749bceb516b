// SPDX-License-Identifier: GPL-2.0-only

//! The choice of tracers, and attaching one to the kernel.

mod commands;
mod counter;
mod following;
mod function;
mod graph;

pub(crate) use commands::{CommandRunner, Commands};
pub(crate) use counter::{Counter, Departures};
pub(crate) use following::{Following, Profile, Purpose, Tally};
pub(crate) use graph::GraphTracer;

use crate::recorder::Recorder;
use function::FunctionTracer;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{input::Refusal, text::Layout};
use rftrace_ffi::{
    fgraph,
    ftrace::{self, Sites},
    symbols::Symbols,
    tracepoints::Probe,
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

    pub(crate) fn parse(name: &[u8]) -> Result<Self, Refusal> {
        let tracer = Self::ALL.into_iter().find(|t| t.name().as_bytes() == name);
        tracer.ok_or(Refusal::NotListedIn("available_tracers"))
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

    /// Has `sites` call this tracer, if it has callbacks. `following` is for those that follow calls.
    pub(crate) fn attach(
        self,
        symbols: &Symbols,
        recorder: &Arc<Recorder>,
        following: Option<Arc<Following>>,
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
            Self::Graph | Self::CallGraph | Self::Capture => {
                let switches = following.clone().map(Probe::on_switch).transpose()?;
                let tracer = GraphTracer::new(recorder, following);
                Some(Attachment::Graph {
                    registration: fgraph::Registration::new(symbols, tracer, sites)?,
                    switches,
                })
            }
        })
    }
}

/// A tracer that the kernel is calling. Dropping it stops that.
pub(crate) enum Attachment {
    Function(ftrace::Registration<FunctionTracer>),
    Graph {
        registration: fgraph::Registration<GraphTracer>,
        /// A follower must hear of every switch for as long as it hears of calls.
        switches: Option<Probe<Following>>,
    },
}

impl Attachment {
    pub(crate) fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        match self {
            Self::Function(registration) => registration.set_sites(sites),
            Self::Graph { registration, .. } => registration.set_sites(sites),
        }
    }

    /// Turns a graph tracer into another, which knows of no open call. This patches no site.
    pub(crate) fn hand_over(
        &mut self,
        recorder: &Arc<Recorder>,
        following: Option<Arc<Following>>,
    ) -> Result {
        let Self::Graph {
            registration,
            switches,
        } = self
        else {
            return Err(EINVAL);
        };
        let probe = following.clone().map(Probe::on_switch).transpose()?;
        registration.replace(GraphTracer::new(recorder.clone(), following))?;
        *switches = probe;
        Ok(())
    }
}
