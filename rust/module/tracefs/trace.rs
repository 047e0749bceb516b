// SPDX-License-Identifier: GPL-2.0-only

//! `trace` and `snapshot`: what the buffers held when the file was opened.

use super::{
    lines::TraceLines,
    notices::{self, notice},
    seq_reader::{Source, BATCH_BYTES},
    tiers, Node,
};
use crate::{
    instance::{buffers::Role, ConfigGuard, Pause},
    storage::Text,
    symbols::Names,
};
use kernel::prelude::*;
use rftrace_core::{
    config::{options::TraceOption, settings::Tracer},
    probe::{flags::TraceFlags, ring::Stats},
    read::text::{Header, MAX_LINE_BYTES},
};
use rftrace_ffi::{cpu, symbols};

pub(super) struct Trace {
    _pause: Option<Pause>,
    header: Text,
    lines: TraceLines,
}

impl Trace {
    pub(super) fn open(node: &Node, role: Role) -> Result<Self> {
        let instance = &node.instance;
        let pauses = role == Role::Live && instance.config().options.has(TraceOption::PauseOnTrace);
        let pause = pauses.then(|| Pause::new(instance));
        let config = instance.lock_config();
        let frozen = instance.freeze(role, node.cpus)?;
        let (tracer, stats) = (
            frozen.author.unwrap_or(instance.config().current_tracer),
            frozen.stats,
        );
        let (mut lines, mut header) = (TraceLines::new(node, frozen.iters)?, Text::default());
        (lines.style.layout, lines.style.cleared_at) = (tracer.layout(), frozen.cleared_at);
        let notices = explain(node, role, &config, tracer, &stats)?;
        let content = Header {
            tracer: tracer.name(),
            notices: core::str::from_utf8(&notices)?,
            stats,
            online_cpus: cpu::online_count(),
            kernel_release: core::str::from_utf8(symbols::kernel_release())?,
        };
        header.reserve(notices.len() + MAX_LINE_BYTES)?;
        header.print(|out| content.print(out, &lines.style))?;
        Ok(Self {
            _pause: pause,
            header,
            lines,
        })
    }
}

fn explain(
    node: &Node,
    role: Role,
    config: &ConfigGuard<'_>,
    author: Tracer,
    stats: &Stats,
) -> Result<Text> {
    let (instance, mut text) = (&node.instance, Text::default());
    let withholds_stacks = || {
        instance.config().options.has(TraceOption::StackTrace)
            && !instance.recorder.flags.get().has(TraceFlags::STACKS)
    };
    let line = match (role, instance.config().current_tracer) {
        (Role::Snapshot, _) if !instance.buffers().has_snapshot() => "* Snapshot is freed *",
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
    if (role, instance.config().current_tracer) == (Role::Live, Tracer::Capture) {
        notices::capture(
            &config.capture_counts(node.cpus),
            config.has_conditions(),
            &mut text,
        )?;
    }
    notices::overhead(&instance.overhead_of(author), &mut text)?;
    if let Some(history) = config.tiers() {
        tiers::notice(history, &mut Names::new(instance.table())?, &mut text)?;
    }
    Ok(text)
}

impl Source for Trace {
    fn start(&mut self, text: &mut Text) -> Result {
        self.lines.events.rewind();
        text.reserve(self.header.len())?;
        text.print(|out| out.bytes(&self.header))
    }

    fn more(&mut self, text: &mut Text) -> Result {
        self.lines.print(text, BATCH_BYTES, u64::MAX)
    }
}
