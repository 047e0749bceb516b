// SPDX-License-Identifier: GPL-2.0-only

//! Turning lanes into text, for `trace` and `trace_pipe`.

use super::Node;
use crate::{
    buffers::CpuIter,
    functions::Names,
    session::Session,
    storage::{enomem, Kernel, List, Text},
    tracers::Tracer,
};
use kernel::prelude::*;
use rftrace_core::{
    config::options::TraceOption,
    read::{
        text::{self, Style, MAX_ROW_BYTES},
        trace_iter::TraceIterator,
    },
};
use rftrace_ffi::memory::VmallocBuf;

pub(super) struct Rows {
    pub(super) timeline: TraceIterator<Kernel, VmallocBuf>,
    pub(super) names: Names,
    pub(super) style: Style,
}

impl Rows {
    pub(super) fn new(node: &Node, lanes: List<CpuIter>) -> Result<Self> {
        let has_every_cpu = node.cpus.0.is_none();
        let mut this = Self {
            timeline: TraceIterator::new(lanes, has_every_cpu).map_err(enomem)?,
            names: Names::new(node.session.table())?,
            style: node.session.style(),
        };
        this.refresh(&node.session);
        Ok(this)
    }

    /// Takes up the session's present settings and names.
    pub(super) fn refresh(&mut self, session: &Session) {
        (self.names.table, self.style) = (session.table(), session.style());
        self.timeline.folds_repeats = self.style.options.has(TraceOption::NoRepeats);
        self.timeline.has_backfill = self.style.options.has(TraceOption::GraphEarlier);
        self.timeline.costs = session.overhead_of(Tracer::Graph).costs();
    }

    /// Appends rows up to `horizon` until there are `wanted` bytes. An error loses no row.
    pub(super) fn print(&mut self, text: &mut Text, wanted: usize, horizon: u64) -> Result {
        while text.len() < wanted {
            text.reserve(MAX_ROW_BYTES)?;
            if !self.timeline.advance(horizon).map_err(enomem)? {
                break;
            }
            let (row, payload) = (self.timeline.row(), self.timeline.payload());
            text.print(|out| text::row(out, row, payload, &self.style, &mut self.names))?;
        }
        Ok(())
    }
}
