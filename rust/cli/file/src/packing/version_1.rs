// SPDX-License-Identifier: MIT OR Apache-2.0

//! The packed pages of version 1, in which zstd has compressed whole pages without their stamps.

use super::stamps::{with_moved, STAMP};
use rftrace_format::{
    page::{Page, HEADER_WORDS, PAGE_BYTES},
    record,
};

/// Fills `pages` from a chunk's `decompressed` frame, unless that is malformed.
pub(super) fn unpack(decompressed: &[u8], low_bytes: &[u8], pages: &mut [Page]) -> Option<()> {
    let (words, high_bytes) = decompressed.split_at_checked(pages.len() * PAGE_BYTES)?;
    if high_bytes.len() != low_bytes.len() {
        return None;
    }
    let words: &[[u8; 8]] = bytemuck::cast_slice(words);
    for (word, bytes) in pages.as_flattened_mut().iter_mut().zip(words) {
        *word = u64::from_le_bytes(*bytes);
    }
    let mut moved_bytes = low_bytes.iter().zip(high_bytes);
    for page in pages {
        let (mut at, mut stamp) = (HEADER_WORDS, 0_u64);
        while let Some(first) = page.get_mut(at) {
            let (&low, &high) = moved_bytes.next()?;
            stamp = stamp.wrapping_add(with_moved(*first & STAMP, u16::from_le_bytes([low, high])));
            *first = (*first & !STAMP) | stamp;
            // A branch, unlike arithmetic, lets the CPU run ahead to the next record.
            if record::is_entry_or_exit(*first) {
                at += 1;
                continue;
            }
            match record::length(*first) {
                0 => break,
                length => at += length,
            }
        }
    }
    moved_bytes.next().is_none().then_some(())
}
