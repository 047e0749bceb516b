// SPDX-License-Identifier: GPL-2.0-only

//! Reading a file that is too long to make at once, from any position.

use crate::storage::Text;
use kernel::prelude::*;
use rftrace_ffi::{sched, user::UserBuffer};

/// About the most text to make at a time.
pub(super) const BATCH_BYTES: usize = 32 * 1024;

/// Makes the same text each time that it starts.
pub(super) trait Source {
    /// Goes back to the beginning, and prints the header.
    fn start(&mut self, text: &mut Text) -> Result;

    /// Prints about [`BATCH_BYTES`] more, or nothing at the end. An error loses nothing.
    fn more(&mut self, text: &mut Text) -> Result;
}

pub(super) struct SeqReader<S> {
    source: S,
    /// The part of the file that was made last, and its position.
    text: Text,
    start: u64,
}

impl<S: Source> SeqReader<S> {
    pub(super) fn new(mut source: S) -> Result<Self> {
        let mut text = Text::default();
        source.start(&mut text)?;
        Ok(Self {
            source,
            text,
            start: 0,
        })
    }

    pub(super) fn read(&mut self, position: u64, out: &mut UserBuffer) -> Result {
        if position < self.start {
            self.start = 0;
            self.text.clear();
            // This needs no more memory than it did the first time.
            self.source.start(&mut self.text)?;
        }
        loop {
            let rest = self.text.get((position - self.start) as usize..);
            if let Some(rest @ [_, ..]) = rest {
                return out.put(rest).map(drop);
            }
            sched::cond_resched()?;
            self.start += self.text.len() as u64;
            self.text.clear();
            self.source.more(&mut self.text)?;
            if self.text.is_empty() {
                return Ok(());
            }
        }
    }
}
