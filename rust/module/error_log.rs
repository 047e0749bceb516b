// SPDX-License-Identifier: GPL-2.0-only

//! The latest refused writes.

use crate::{
    failure::Failure,
    storage::{enomem, List, Text},
};
use core::fmt::Write;
use kernel::prelude::*;
use rftrace_core::storage::List as _;

const CAPACITY: usize = 32;
const QUOTED_BYTES: usize = 200;

#[derive(Clone, Copy)]
struct Entry {
    time: u64,
    file: &'static str,
    failure: Failure,
    /// The start of the text at fault, and its whole length.
    quoted: [u8; QUOTED_BYTES],
    length: usize,
}

/// Allocated ahead, since running out of memory is one of the things to log.
pub(crate) struct ErrorLog(List<Option<Entry>>);

impl ErrorLog {
    pub(crate) fn new() -> Result<Self> {
        List::try_filled(None, CAPACITY).map(Self).map_err(enomem)
    }

    pub(crate) fn add(&mut self, time: u64, file: &'static str, failure: Failure, text: &[u8]) {
        let mut quoted = [0; QUOTED_BYTES];
        let kept = text.len().min(QUOTED_BYTES);
        quoted[..kept].copy_from_slice(&text[..kept]);
        self.0.copy_within(1.., 0);
        self.0[CAPACITY - 1] = Some(Entry {
            time,
            file,
            failure,
            quoted,
            length: text.len(),
        });
    }

    pub(crate) fn clear(&mut self) {
        self.0.fill(None);
    }

    pub(crate) fn show(&self, text: &mut Text) -> Result {
        self.0.iter().flatten().try_for_each(|entry| {
            text.print(|out| {
                out.byte(b'[');
                out.seconds(entry.time);
                let _ = write!(
                    out,
                    "] {}: error: {}\n  Command: ",
                    entry.file, entry.failure
                );
                out.escaped(&entry.quoted[..entry.length.min(QUOTED_BYTES)]);
                if entry.length > QUOTED_BYTES {
                    out.bytes(b"...");
                }
                out.byte(b'\n');
            })
        })
    }
}
