// SPDX-License-Identifier: GPL-2.0-only

//! `trace` and `snapshot`: what the buffers held when the file was opened.

use super::{
    notices::{self, notice},
    rows::Rows,
    tiers,
    window::{Source, BATCH_BYTES},
    Node,
};
use crate::{
    buffers::Role,
    functions::Names,
    recorder::Reasons,
    session::{Pause, Steady},
    storage::Text,
    tracers::Tracer,
};
use kernel::prelude::*;
use rftrace_core::{config::options::TraceOption, probe::ring::Stats, read::text};
use rftrace_ffi::cpu;

pub(super) struct Trace {
    _pause: Option<Pause>,
    header: Text,
    rows: Rows,
}

impl Trace {
    pub(super) fn open(node: &Node, role: Role) -> Result<Self> {
        let session = &node.session;
        let pauses = role == Role::Live && session.style().options.has(TraceOption::PauseOnTrace);
        let pause = pauses.then(|| Pause::new(session));
        session.steadily(|steady| {
            let frozen = session.freeze(role, node.cpus)?;
            let (tracer, stats) = (frozen.author.unwrap_or(steady.tracer()), frozen.stats);
            let (mut rows, mut header) = (Rows::new(node, frozen.lanes)?, Text::default());
            rows.style.layout = tracer.layout();
            let notices = explain(node, role, &steady, tracer, &stats)?;
            let (name, notices) = (tracer.name(), core::str::from_utf8(&notices)?);
            header.reserve(notices.len() + text::MAX_LINE_BYTES)?;
            header.print(|out| {
                text::header(out, name, notices, &rows.style, &stats, cpu::online_count())
            })?;
            Ok(Self {
                _pause: pause,
                header,
                rows,
            })
        })
    }
}

fn explain(
    node: &Node,
    role: Role,
    steady: &Steady<'_>,
    author: Tracer,
    stats: &Stats,
) -> Result<Text> {
    let (session, mut text) = (&node.session, Text::default());
    let withholds_stacks = || {
        session.style().options.has(TraceOption::StackTrace)
            && !session.recorder.gate.get().has(Reasons::STACKS)
    };
    let line = match (role, steady.tracer()) {
        (Role::Snapshot, _) if !session.buffers().has_snapshot() => "* Snapshot is freed *",
        (Role::Snapshot, _) if stats.entries == 0 => "* Snapshot is allocated *",
        (Role::Live, Tracer::Function) if withholds_stacks() => {
            "func_stack_trace is waiting for set_ftrace_filter to name functions"
        }
        (Role::Live, Tracer::CallGraph) => "it writes no events: see call_graph and function_stats",
        _ => "",
    };
    if !line.is_empty() {
        notice(&mut text, format_args!("{line}"))?;
    }
    if (role, steady.tracer()) == (Role::Live, Tracer::Capture) {
        notices::capture(
            &steady.capture_counts(node.cpus),
            steady.has_conditions(),
            &mut text,
        )?;
    }
    notices::overhead(&session.overhead_of(author), &mut text)?;
    if let Some(history) = steady.tiers() {
        tiers::notice(history, &mut Names::new(session.table())?, &mut text)?;
    }
    Ok(text)
}

impl Source for Trace {
    fn start(&mut self, text: &mut Text) -> Result {
        self.rows.timeline.rewind();
        text.reserve(self.header.len())?;
        text.print(|out| out.bytes(&self.header))
    }

    fn more(&mut self, text: &mut Text) -> Result {
        self.rows.print(text, BATCH_BYTES, u64::MAX)
    }
}
