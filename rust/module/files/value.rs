// SPDX-License-Identifier: GPL-2.0-only

//! Writing to a file that holds one value.

use super::{Node, Store};
use crate::{
    failure::Failure,
    storage::{enomem, List},
};
use kernel::prelude::*;
use rftrace_core::config::input;
use rftrace_ffi::user::UserBuffer;
use rftrace_format::storage::List as _;

pub(super) struct ValueWriter {
    store: Store,
    /// One byte more than a value can have, which shows that there is too much.
    buffer: List<u8>,
    has_stored: bool,
    /// Whether closing it now stores an empty value.
    clears: bool,
}

impl ValueWriter {
    pub(super) fn new(store: Store, limit: usize, clears: bool) -> Result<Self> {
        Ok(Self {
            store,
            buffer: List::try_filled(0, limit + 1).map_err(enomem)?,
            has_stored: false,
            clears,
        })
    }

    pub(super) fn write(&mut self, node: &Node, input: &mut UserBuffer) -> Result {
        self.clears = false;
        let limit = self.buffer.len() - 1;
        let text = input
            .take(&mut self.buffer)
            .map_err(|error| node.refuse(error, b""))?;
        let value = input::value(text, limit).map_err(|refusal| node.refuse(refusal, text))?;
        // Some programs write the newline separately.
        if !(value.is_empty() && self.has_stored) {
            apply(self.store, node, value).map_err(|failure| node.refuse(failure, value))?;
        }
        self.has_stored = true;
        Ok(())
    }

    pub(super) fn close(&self, node: &Node) {
        if let Some(Err(failure)) = self.clears.then(|| apply(self.store, node, b"")) {
            node.refuse(failure, b"");
        }
    }
}

fn apply(store: Store, node: &Node, value: &[u8]) -> Result<(), Failure> {
    let was_recording = node.session.recorder.is_on();
    store(node, value).inspect(|()| node.note_change(was_recording))
}
