// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Log`] picks the lines of the module's dumps out of a kernel's log.
//!
//! ```text
//! Jan 03 02:10:11 db kernel: rftrace: 3fa2.0017    4.181204 |   1)     sh-97      | ...
//!          anything          prefix    id number   text
//! ```

use super::dump::Dump;
use crate::show::counted;
use anstream::adapter::strip_str;
use anyhow::{ensure, Context, Result};
use rftrace_core::read::text::dump::PREFIX;
use rustc_hash::FxHashMap;
use std::fmt::Write;

/// How many of a log's dumps a message names.
const LISTED_DUMPS: usize = 8;

#[derive(Default)]
pub(super) struct Log {
    /// In the order of their first appearance.
    dumps: Vec<Dump>,
    /// The index of the latest dump with each id.
    latest: FxHashMap<u16, usize>,
}

impl Log {
    pub(super) fn take(&mut self, text: &str) {
        if !text.contains(PREFIX.trim_end()) {
            return;
        }
        for line in text.split(['\r', '\n']) {
            if let Some((id, number, text)) = dump_line(&strip_str(line).to_string()) {
                let known = self.latest.get(&id);
                if !known.is_some_and(|&index| self.dumps[index].add(number, text)) {
                    let mut dump = Dump::default();
                    dump.add(number, text);
                    self.latest.insert(id, self.dumps.len());
                    self.dumps.push(dump);
                }
            }
        }
    }

    /// The dump with this number, or else the last that has calls. `None` if the text is no log.
    /// Dumps cannot be merged: those of two instances have the same calls, and two boots two clocks.
    pub(super) fn choose(
        mut self,
        wanted: Option<usize>,
        caveats: &mut Vec<String>,
    ) -> Result<Option<Dump>> {
        if self.dumps.is_empty() {
            ensure!(wanted.is_none(), "it has no dump for --dump to choose");
            return Ok(None);
        }
        self.dumps.iter_mut().for_each(Dump::finish);
        let count = self.dumps.len();
        let useful: Vec<_> = (1..=count)
            .filter(|number| self.dumps[number - 1].has_events())
            .collect();
        let number = wanted.or(useful.last().copied()).unwrap_or(count);
        let index = (number.checked_sub(1).filter(|&index| index < count))
            .with_context(|| format!("it has only {}", counted(count as u64, "dump")))?;
        if wanted.is_none() && useful.len() > 1 {
            let mut text = format!("this is dump {number} of {count}; --dump N reads another:");
            for &other in useful.iter().rev().skip(1).take(LISTED_DUMPS).rev() {
                // Writing to a string cannot fail.
                let _ = write!(text, "\n  {other}: {}", self.dumps[other - 1].title());
            }
            caveats.push(text);
        }
        Ok(Some(self.dumps.swap_remove(index)))
    }
}

/// A line's id, number and text.
fn dump_line(line: &str) -> Option<(u16, u32, &str)> {
    let (before, (id, number, text)) = line.match_indices(PREFIX).find_map(|(at, _)| {
        let (tag, text) = line[at + PREFIX.len()..].split_once(' ')?;
        let (id, number) = tag.split_once('.')?;
        let is_tag = id.len() == 4 && number.len() >= 4;
        let fields = (
            u16::from_str_radix(id, 16).ok()?,
            number.parse().ok()?,
            text,
        );
        is_tag.then_some((&line[..at], fields))
    })?;
    // Anybody's text can stand in a marker, which must not turn a trace into a log.
    let is_marker = before.contains("/* ") || before.contains("tracing_mark_write: ");
    (!is_marker).then_some((id, number, text.trim_end()))
}
