// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes out of pages what keeps equal calls from being equal words, and puts it back.
//!
//! Each record's stamp becomes its difference from the one before, and the low two bytes of that move
//! out of the word. The depth of an entry or an exit becomes a difference too, so that a call looks the
//! same at every depth. Tags and lengths stay, so both directions visit the same words, even in a
//! malformed page.

use rftrace_format::{
    page::{Page, HEADER_WORDS, PAGE_WORDS},
    record::{self, entries_and_exits, is_entry_or_exit},
};

pub(super) const STAMP_SHIFT: u32 = 38;
pub(super) const STAMP: u64 = !0 << STAMP_SHIFT;
const DEPTH: u64 = (record::MAX_DEPTH as u64) << 31;
/// The bits of a difference that are stored apart.
const MOVED: u64 = 0xffff << STAMP_SHIFT;

/// Fills `stripped` from `pages`, and gives each record a place in `moved`. Returns how many there are.
pub(super) fn split(pages: &[Page], stripped: &mut [Page], moved: &mut [u16]) -> usize {
    let (mut stamp, mut depth, mut count) = (0, 0, 0);
    for (page, stripped) in pages.iter().zip(stripped) {
        *stripped = *page;
        let mut at = HEADER_WORDS;
        while let Some(&first) = page.get(at) {
            let (length, before) = if is_entry_or_exit(first) {
                (1, stamp | std::mem::replace(&mut depth, first & DEPTH))
            } else {
                match record::length(first) {
                    0 => break,
                    length => (length, stamp),
                }
            };
            (stripped[at], moved[count]) = without_moved(first.wrapping_sub(before));
            (at, count, stamp) = (at + length, count + 1, first & STAMP);

            if is_run(first, page, at) {
                let run = &page[at - 1..at + entries_and_exits(&page[at..])];
                split_run(run, &mut stripped[at..], &mut moved[count..]);
                (at, count) = (at + run.len() - 1, count + run.len() - 1);
                (stamp, depth) = (page[at - 1] & STAMP, page[at - 1] & DEPTH);
            }
        }
    }
    count
}

/// [`split`] for the entries and exits after the first in `run`. Only on its own does this loop get
/// vector instructions.
#[inline(never)]
fn split_run(run: &[u64], stripped: &mut [u64], moved: &mut [u16]) {
    let pairs = run.iter().zip(&run[1..]);
    for ((before, first), (stripped, moved)) in pairs.zip(stripped.iter_mut().zip(moved)) {
        (*stripped, *moved) = without_moved(first.wrapping_sub(before & (STAMP | DEPTH)));
    }
}

/// Undoes [`split`], unless `moved` is too short or too long for the records.
pub(super) fn join(pages: &mut [Page], moved: &[u16]) -> Option<()> {
    let (mut stamp, mut depth, mut count) = (0, 0, 0);
    for page in pages {
        let mut at = HEADER_WORDS;
        while let Some(&difference) = page.get(at) {
            let length = record::length(difference);
            if length == 0 {
                break;
            }
            let mut first = with_moved(difference, *moved.get(count)?).wrapping_add(stamp);
            if is_entry_or_exit(first) {
                first = first.wrapping_add(depth);
                depth = first & DEPTH;
            }
            page[at] = first;
            (at, count, stamp) = (at + length, count + 1, first & STAMP);

            if is_run(first, page, at) {
                let length = entries_and_exits(&page[at..]);
                let run = page[at..at + length].iter_mut();
                for (word, &moved) in run.zip(moved.get(count..count + length)?) {
                    first = with_moved(*word, moved).wrapping_add(first & (STAMP | DEPTH));
                    *word = first;
                }
                (at, count) = (at + length, count + length);
                (stamp, depth) = (first & STAMP, first & DEPTH);
            }
        }
    }
    (count == moved.len()).then_some(())
}

/// Whether enough entries and exits lie around `at`, which follows `before`, to repay a loop of their own.
#[inline(always)]
fn is_run(before: u64, page: &Page, at: usize) -> bool {
    is_entry_or_exit(before)
        && at + 2 < PAGE_WORDS
        && is_entry_or_exit(page[at] & page[at + 1] & page[at + 2])
}

#[inline(always)]
fn without_moved(difference: u64) -> (u64, u16) {
    (difference & !MOVED, (difference >> STAMP_SHIFT) as u16)
}

#[inline(always)]
pub(super) fn with_moved(word: u64, moved: u16) -> u64 {
    word | (u64::from(moved) << STAMP_SHIFT)
}
