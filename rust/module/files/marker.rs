// SPDX-License-Identifier: GPL-2.0-only

//! `trace_marker`: each write is an event.

use super::Node;
use crate::{
    recorder::context,
    storage::{enomem, List},
};
use kernel::prelude::*;
use rftrace_core::{
    record::{self, PREFIX_WORDS},
    ring::MAX_RECORD_WORDS,
    storage::List as _,
};
use rftrace_ffi::{
    pinned::{CpuState, Pinned},
    user::UserBuffer,
};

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
        let record = &mut self.record[..PREFIX_WORDS + text.len().div_ceil(8)];
        let payload = record[PREFIX_WORDS..].iter_mut();
        for (word, value) in payload.zip(record::marker_payload(text)) {
            *word = value;
        }
        let (recorder, state, mut result) = (&node.session.recorder, CpuState::read(), Err(EBADF));
        Pinned::run(|cpu| {
            if recorder.is_recording(recorder.gate.get(), cpu) {
                let prefix = record::marker_prefix(context(cpu, state), text.len() as u16);
                record[..PREFIX_WORDS].copy_from_slice(&prefix);
                recorder.record_slowly(cpu, record);
                result = Ok(());
            }
        });
        result
    }
}
