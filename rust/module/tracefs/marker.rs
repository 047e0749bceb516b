// SPDX-License-Identifier: GPL-2.0-only

//! `trace_marker`: each write is an event.

use super::Node;
use crate::storage::{enomem, List};
use kernel::prelude::*;
use rftrace_core::probe::ring::MAX_RECORD_WORDS;
use rftrace_ffi::user::UserBuffer;
use rftrace_format::{record::PREFIX_WORDS, storage::List as _};

/// A longer write is cut short, and says how much it took.
const MAX_BYTES: usize = (MAX_RECORD_WORDS - PREFIX_WORDS) * 8;

/// Its buffers are made at `open`, so that a marker allocates nothing.
pub(super) struct MarkerWriter {
    text: List<u8>,
    record: List<u64>,
}

impl MarkerWriter {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            text: List::try_filled(0, MAX_BYTES).map_err(enomem)?,
            record: List::try_filled(0, MAX_RECORD_WORDS).map_err(enomem)?,
        })
    }

    /// As in ftrace, this fails with `EBADF` while the CPU is not recording. Programs write markers
    /// whether or not anyone is tracing, so that is not logged.
    pub(super) fn write(&mut self, node: &Node, input: &mut UserBuffer) -> Result {
        let text = input.take(&mut self.text)?;
        let is_recorded = node.instance.recorder.mark(text, &mut self.record);
        is_recorded.then_some(()).ok_or(EBADF)
    }
}
