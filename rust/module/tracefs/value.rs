// SPDX-License-Identifier: GPL-2.0-only

//! Writing to a file that holds one value.

use super::Node;
use crate::{
    failure::Failure,
    instance::Instance,
    storage::{enomem, List},
    tracefs::{catalog::Kind, settings},
};
use kernel::prelude::*;
use rftrace_core::config::input;
use rftrace_ffi::user::UserBuffer;
use rftrace_format::storage::List as _;

pub(super) struct ValueWriter {
    /// One byte more than a value can have, which shows that there is too much.
    buffer: List<u8>,
    has_stored: bool,
    /// Whether closing it now stores an empty value.
    clears: bool,
}

impl ValueWriter {
    pub(super) fn new(limit: usize, clears: bool) -> Result<Self> {
        Ok(Self {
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
            .map_err(|error| node.log_error(error, b""))?;
        let value = input::value(text, limit).map_err(|error| node.log_error(error, text))?;
        // Some programs write the newline separately.
        if !(value.is_empty() && self.has_stored) {
            store(node, value).map_err(|failure| node.log_error(failure, value))?;
        }
        self.has_stored = true;
        Ok(())
    }

    pub(super) fn close(&self, node: &Node) {
        if let Some(Err(failure)) = self.clears.then(|| store(node, b"")) {
            node.log_error(failure, b"");
        }
    }
}

fn store(node: &Node, value: &[u8]) -> Result<(), Failure> {
    let was_recording = node.instance.recorder.is_on();
    match node.kind {
        Kind::Setting(setting) => Instance::set(&node.instance, setting, value),
        Kind::Option(option) => node
            .instance
            .set_option(option, input::number(value, 0..=1)? == 1),
        Kind::Enable(events) => {
            let is_on = input::number(value, 0..=1)? == 1;
            node.instance.set_events(|old| old.with(events, is_on))
        }
        Kind::Value(_, store) | Kind::Mask(_, store) | Kind::Path(_, store) => store(node, value),
        Kind::Trace(_) => settings::store_snapshot(node, value),
        _ => Err(EINVAL.into()),
    }?;
    node.note_change(was_recording);
    Ok(())
}
