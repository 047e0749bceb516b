// SPDX-License-Identifier: MIT OR Apache-2.0

//! The compression of pages.
//!
//! Programs repeat themselves, but their timing does not, and a stamp in every word would leave zstd
//! only short matches. So each stamp becomes the difference from the one before, and the low two
//! bytes of that move out of the word. The lowest is noise, and is not compressed at all.

use crate::Stream;
use rftrace_format::page::{Page, HEADER_WORDS, PAGE_BYTES, PAGE_WORDS};
use std::io;
use zstd::bulk::{Compressor, Decompressor};

/// The most pages in a chunk. A reader holds one chunk of each stream.
pub const CHUNK_PAGES: usize = 32;

const LEVEL: i32 = 1;
const TIME_SHIFT: u32 = 38;
const WITHOUT_STAMP: u64 = (1 << TIME_SHIFT) - 1;
const MOVED_BITS: u32 = 16;
const MOVED: u64 = (1 << MOVED_BITS) - 1;

/// Replaces the first word of each record with `change` of it. If that alters only stamps, packing
/// and unpacking visit the same words, even in a malformed page.
#[inline(always)]
fn map_stamps(page: &mut Page, mut change: impl FnMut(u64) -> u64) {
    let mut at = HEADER_WORDS;
    while let Some(word) = page.get_mut(at) {
        let first = u64::from_le(*word);
        *word = change(first).to_le();
        // A branch, unlike arithmetic, lets the CPU run ahead to the next record.
        if first & 2 != 0 {
            at += 1;
        } else if first & 1 != 0 {
            at += 2;
        } else {
            match usize::from((first >> 8) as u16) {
                0 => return,
                length => at += length,
            }
        }
    }
}

/// Compressed pages, ready for [`crate::Writer::packed`].
pub struct Packed {
    pub(crate) stream: Stream,
    pub(crate) body: Vec<u8>,
}

/// Compresses pages. A recorder with several threads can give each its own.
pub struct Packer {
    compressor: Compressor<'static>,
    /// The pages, and after them the second bytes of the differences.
    words: Vec<u64>,
    low_bytes: Vec<u8>,
    compressed: Vec<u8>,
}

impl Packer {
    /// Allocates the buffers.
    pub fn new() -> io::Result<Self> {
        let most_words = CHUNK_PAGES * PAGE_WORDS;
        Ok(Self {
            compressor: Compressor::new(LEVEL)?,
            words: vec![0; most_words + most_words / 8],
            low_bytes: vec![0; most_words],
            compressed: Vec::with_capacity(zstd::zstd_safe::compress_bound(most_words * 9)),
        })
    }

    /// Compresses up to [`CHUNK_PAGES`] whole pages.
    pub fn pack(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<Packed> {
        let count = bytes.len() / PAGE_BYTES;
        if bytes.len() % PAGE_BYTES != 0 || count > CHUNK_PAGES {
            let message = format!("{} bytes are not a chunk of whole pages", bytes.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let (words, rest) = self.words.split_at_mut(count * PAGE_WORDS);
        bytemuck::cast_slice_mut(words).copy_from_slice(bytes);
        let high_bytes: &mut [u8] = bytemuck::cast_slice_mut(rest);
        let low_bytes = &mut self.low_bytes[..];

        let mut stamps = 0;
        for page in bytemuck::cast_slice_mut::<_, Page>(words) {
            let mut previous = 0;
            map_stamps(page, |first| {
                let stamp = first & !WITHOUT_STAMP;
                let difference = stamp.wrapping_sub(previous) >> TIME_SHIFT;
                previous = stamp;
                [low_bytes[stamps], high_bytes[stamps]] = (difference as u16).to_le_bytes();
                stamps += 1;
                (first & WITHOUT_STAMP) | ((difference & !MOVED) << TIME_SHIFT)
            });
        }
        let unpacked = &bytemuck::cast_slice(&self.words)[..bytes.len() + stamps];
        self.compressor
            .compress_to_buffer(unpacked, &mut self.compressed)?;
        let counts = [count as u32, stamps as u32].map(u32::to_le_bytes);
        let body = [
            counts.as_flattened(),
            &low_bytes[..stamps],
            &self.compressed,
        ]
        .concat();
        Ok(Packed { stream, body })
    }
}

/// Decompresses pages, for [`crate::Reader::pages`].
#[derive(Default)]
pub struct Unpacker {
    decompressor: Decompressor<'static>,
}

impl Unpacker {
    /// Replaces `pages` with those in a chunk's body, unless that is malformed.
    pub(crate) fn unpack(&mut self, body: &[u8], pages: &mut Vec<Page>) -> Option<()> {
        let (count, body) = body.split_first_chunk()?;
        let (stamps, body) = body.split_first_chunk()?;
        let [count, stamps] = [count, stamps].map(|bytes| u32::from_le_bytes(*bytes) as usize);
        if count > CHUNK_PAGES || stamps > count * PAGE_WORDS {
            return None;
        }
        let (low_bytes, compressed) = body.split_at_checked(stamps)?;
        pages.resize(count + stamps.div_ceil(PAGE_BYTES), [0; PAGE_WORDS]);
        let unpacked: &mut [u8] =
            &mut bytemuck::cast_slice_mut(pages)[..count * PAGE_BYTES + stamps];
        if self
            .decompressor
            .decompress_to_buffer(compressed, unpacked)
            .ok()?
            != unpacked.len()
        {
            return None;
        }

        let (whole, rest) = pages.split_at_mut(count);
        let high_bytes: &[u8] = &bytemuck::cast_slice(rest)[..stamps];
        let mut used = 0;
        for page in whole {
            let mut stamp = 0_u64;
            map_stamps(page, |first| {
                let moved = [low_bytes, high_bytes].map(|bytes| *bytes.get(used).unwrap_or(&0));
                used += 1;
                let moved = u64::from(u16::from_le_bytes(moved)) << TIME_SHIFT;
                stamp = stamp.wrapping_add((first & !WITHOUT_STAMP) | moved);
                (first & WITHOUT_STAMP) | stamp
            });
            page.iter_mut().for_each(|word| *word = u64::from_le(*word));
        }
        pages.truncate(count);
        (used == stamps).then_some(())
    }
}
