// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Packer`] compresses a chunk of pages, and [`Unpacker`] restores it.
//!
//! Programs repeat their calls, but not their timing. So [`stamps`] takes the times out of the pages,
//! and [`words`] finds the repeats in what is left. zstd only adds Huffman codes: its own search for
//! repeats goes byte by byte, and would cost more than tracing the calls did.

mod stamps;
mod version_1;
mod words;

use crate::Stream;
use rftrace_format::page::{Page, PAGE_WORDS};
use std::io;
use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe::{compress_bound, min_c_level, CParameter, ParamSwitch},
};

/// The most pages in a chunk. A reader holds one chunk of each stream.
pub const CHUNK_PAGES: usize = 32;

const CHUNK_WORDS: usize = CHUNK_PAGES * PAGE_WORDS;

/// Compressed pages, ready for [`crate::Writer::packed`].
pub struct Packed {
    pub(crate) stream: Stream,
    pub(crate) body: Vec<u8>,
    pub(crate) checksum: u32,
}

/// Compresses pages. A recorder with several threads can give each its own.
pub struct Packer {
    compressor: Compressor<'static>,
    encoder: words::Encoder,
    /// The pages without their stamps.
    stripped: Vec<Page>,
    /// The low 16 bits of each stamp's difference.
    moved: Vec<u16>,
    high_bytes: Vec<u8>,
}

impl Packer {
    /// Allocates the buffers.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            // At this level zstd skips through its input, and searches next to nothing.
            compressor: Compressor::new(min_c_level())?,
            encoder: words::Encoder::new(),
            stripped: vec![[0; PAGE_WORDS]; CHUNK_PAGES],
            moved: vec![0; CHUNK_WORDS],
            high_bytes: Vec::new(),
        })
    }

    /// Compresses up to [`CHUNK_PAGES`] pages.
    pub fn pack(&mut self, stream: Stream, pages: &[Page]) -> io::Result<Packed> {
        let count = pages.len();
        let Some(stripped) = self.stripped.get_mut(..count) else {
            let message = format!("{count} pages are more than a chunk");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        };
        let stamps = stamps::split(pages, stripped, &mut self.moved);
        let sequences = self.encoder.encode(stripped.as_flattened());

        let room = 8 + stamps + compress_bound(stamps) + compress_bound(sequences.len());
        let mut body = Vec::with_capacity(room);
        for number in [count, stamps] {
            body.extend((number as u32).to_le_bytes());
        }
        // The low bytes are noise, and the high ones nearly all alike.
        let moved = self.moved[..stamps].iter();
        body.extend(moved.clone().map(|&it| it as u8));
        self.high_bytes.clear();
        self.high_bytes.extend(moved.map(|it| (it >> 8) as u8));
        for part in [&self.high_bytes, sequences] {
            // Huffman codes cost ten instructions a byte, and gain little in a small part of the chunk.
            let huffman = if part.len() >= stamps {
                ParamSwitch::Enable
            } else {
                ParamSwitch::Disable
            };
            self.compressor
                .set_parameter(CParameter::LiteralCompressionMode(huffman))?;
            let mut end = io::Cursor::new(&mut body);
            end.set_position(end.get_ref().len() as u64);
            self.compressor.compress_to_buffer(part, &mut end)?;
        }
        body.shrink_to_fit();
        Ok(Packed {
            stream,
            checksum: crc32fast::hash(&body),
            body,
        })
    }
}

/// Decompresses pages, for [`crate::Reader::pages`].
#[derive(Default)]
pub struct Unpacker {
    decompressor: Decompressor<'static>,
    decompressed: Vec<u8>,
    moved: Vec<u16>,
}

impl Unpacker {
    /// Replaces `pages` with those in a chunk's body, unless that is malformed.
    pub(crate) fn unpack(
        &mut self,
        file_version: u32,
        body: &[u8],
        pages: &mut Vec<Page>,
    ) -> Option<()> {
        let (count, body) = body.split_first_chunk()?;
        let (stamps, body) = body.split_first_chunk()?;
        let [count, stamps] = [count, stamps].map(|bytes| u32::from_le_bytes(*bytes) as usize);
        if count > CHUNK_PAGES || stamps > count * PAGE_WORDS {
            return None;
        }
        let (low_bytes, compressed) = body.split_at_checked(stamps)?;
        let decompressed = &mut self.decompressed;
        decompressed.clear();
        decompressed.reserve(CHUNK_WORDS + words::MAX_BYTES);
        self.decompressor
            .decompress_to_buffer(compressed, decompressed)
            .ok()?;

        pages.resize(count, [0; PAGE_WORDS]);
        if file_version == 1 {
            return version_1::unpack(decompressed, low_bytes, pages);
        }
        let (high_bytes, sequences) = decompressed.split_at_checked(stamps)?;
        words::decode(sequences, pages.as_flattened_mut())?;
        let bytes = low_bytes.iter().zip(high_bytes);
        self.moved.clear();
        self.moved
            .extend(bytes.map(|(&low, &high)| u16::from_le_bytes([low, high])));
        stamps::join(pages, &self.moved)
    }
}
