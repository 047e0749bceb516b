// SPDX-License-Identifier: GPL-2.0-only

//! Turning the CPUs' events into text, for `trace` and `trace_pipe`.

use super::Node;
use crate::{
    instance::{buffers::CpuIter, Instance},
    storage::{enomem, Kernel, List, Text},
    symbols::Names,
};
use kernel::prelude::*;
use rftrace_core::{
    config::{options::TraceOption, settings::Tracer},
    read::{
        text::{self, Style, MAX_TRACE_LINE_BYTES},
        trace_iter::TraceIterator,
    },
};
use rftrace_ffi::memory::VmallocBuf;

pub(super) struct TraceLines {
    pub(super) events: TraceIterator<Kernel, VmallocBuf>,
    pub(super) names: Names,
    pub(super) style: Style,
}

impl TraceLines {
    pub(super) fn new(node: &Node, iters: List<CpuIter>) -> Result<Self> {
        let has_every_cpu = node.cpus.0.is_none();
        let mut this = Self {
            events: TraceIterator::new(iters, has_every_cpu).map_err(enomem)?,
            names: Names::new(node.instance.table())?,
            style: node.instance.style(),
        };
        this.refresh(&node.instance);
        Ok(this)
    }

    /// Takes up the instance's present settings and names.
    pub(super) fn refresh(&mut self, instance: &Instance) {
        (self.names.table, self.style) = (instance.table(), instance.style());
        self.events.folds_repeats = self.style.options.has(TraceOption::NoRepeats);
        self.events.has_backfill = self.style.options.has(TraceOption::GraphEarlier);
        self.events.finds_next_time = self.style.options.has(TraceOption::LatencyFormat);
        self.events.costs = instance.overhead_of(Tracer::FunctionGraph).costs();
    }

    /// Appends lines up to `horizon` until there are `wanted` bytes. An error loses no line.
    pub(super) fn print(&mut self, text: &mut Text, wanted: usize, horizon: u64) -> Result {
        while text.len() < wanted {
            text.reserve(MAX_TRACE_LINE_BYTES)?;
            if !self.events.advance(horizon).map_err(enomem)? {
                break;
            }
            let (line, payload) = (self.events.line(), self.events.payload());
            text.print(|out| text::line(out, line, payload, &self.style, &mut self.names))?;
        }
        Ok(())
    }
}
