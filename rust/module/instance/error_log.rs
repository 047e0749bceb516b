// SPDX-License-Identifier: GPL-2.0-only

//! The latest refused writes.

use crate::{
    failure::Failure,
    storage::{enomem, List, Text},
    symbols::SymbolTable,
};
use core::fmt::Write;
use kernel::prelude::*;
use rftrace_core::{
    config::{input::InputError, nearest::nearest, pattern::Pattern},
    read::text::Output,
};
use rftrace_format::storage::List as _;

const CAPACITY: usize = 32;
const QUOTED_BYTES: usize = 120;
const ENTRY_BYTES: usize = 768;

/// The lines about one refused write.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    text: [u8; ENTRY_BYTES],
    length: usize,
}

const EMPTY: Entry = Entry {
    text: [0; ENTRY_BYTES],
    length: 0,
};

/// Allocated ahead, since running out of memory is one of the things to log.
pub(crate) struct ErrorLog(List<Entry>);

impl ErrorLog {
    pub(crate) fn new() -> Result<Self> {
        List::try_filled(EMPTY, CAPACITY).map(Self).map_err(enomem)
    }

    /// Says why `file` has refused `text`.
    pub(crate) fn entry(
        time: u64,
        file: &str,
        failure: Failure,
        text: &[u8],
        table: &SymbolTable,
    ) -> Entry {
        let mut entry = EMPTY;
        let mut out = Output::new(&mut entry.text);
        out.byte(b'[');
        out.seconds(time);
        // An `Output` never fails.
        let _ = write!(out, "] {file}: error: {failure}\n  Command: ");
        out.escaped(text.get(..QUOTED_BYTES).unwrap_or(text));
        if text.len() > QUOTED_BYTES {
            out.bytes(b"...");
        }
        if let (Failure::Refused(InputError::NoMatch), Ok(pattern)) =
            (failure, Pattern::parse(text))
        {
            for (index, name) in nearest(pattern.name, table)
                .into_iter()
                .flatten()
                .enumerate()
            {
                out.bytes(if index == 0 { b"\n  Nearest: " } else { b" " });
                out.escaped(name);
            }
        }
        entry.length = out.written();
        entry
    }

    pub(crate) fn add(&mut self, entry: &Entry) {
        self.0.copy_within(1.., 0);
        self.0[CAPACITY - 1] = *entry;
    }

    pub(crate) fn clear(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.length = 0);
    }

    pub(crate) fn show(&self, text: &mut Text) -> Result {
        self.0
            .iter()
            .filter(|entry| entry.length > 0)
            .try_for_each(|entry| {
                text.print(|out| {
                    out.bytes(&entry.text[..entry.length]);
                    out.byte(b'\n');
                })
            })
    }
}
