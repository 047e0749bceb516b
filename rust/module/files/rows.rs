// SPDX-License-Identifier: GPL-2.0-only

//! Turning lanes into text, for `trace` and `trace_pipe`.

use super::Node;
use crate::{
    buffers::Lane,
    functions::Names,
    storage::{enomem, Kernel, List, Text},
};
use kernel::prelude::*;
use rftrace_core::{
    text::{self, Style},
    timeline::Timeline,
};
use rftrace_ffi::{cpu, memory::Words};

/// About the most text to make at a time.
pub(super) const BATCH_BYTES: usize = 32 * 1024;

pub(super) struct Rows {
    pub(super) timeline: Timeline<Kernel, Words>,
    pub(super) names: Names,
    style: Style,
}

impl Rows {
    pub(super) fn new(node: &Node, lanes: List<Lane>) -> Result<Self> {
        let has_every_cpu = node.cpus.0.is_none();
        Ok(Self {
            timeline: Timeline::new(lanes, has_every_cpu).map_err(enomem)?,
            names: Names::new(node.session.table())?,
            style: Style {
                last_cpu: (cpu::id_limit() - 1).try_into()?,
            },
        })
    }

    /// Appends rows up to `horizon` until there are `wanted` bytes. An error loses no row.
    pub(super) fn print(&mut self, text: &mut Text, wanted: usize, horizon: u64) -> Result {
        while text.len() < wanted {
            text.reserve()?;
            let Some(row) = self.timeline.next(horizon).map_err(enomem)? else {
                break;
            };
            text.print(|out| text::row(out, &row, &self.style, &mut self.names))?;
        }
        Ok(())
    }
}
