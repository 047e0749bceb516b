// SPDX-License-Identifier: MIT OR Apache-2.0

//! The framing: a file is its signature, and then chunks that each check themselves.

use serde::{Deserialize, Serialize};

/// What a trace file starts with. The line ends and the high bit reveal a transfer as text.
pub const MAGIC: [u8; 12] = *b"\x89rftrace\r\n\x1a\n";

/// The version of the format that this crate writes. It reads the earlier ones too.
pub const VERSION: u32 = 2;

pub(crate) const SIGNATURE_BYTES: usize = MAGIC.len() + 4;
pub(crate) const HEADER_BYTES: usize = 24;

/// The most that a chunk's body holds, compressed or not.
pub(crate) const MAX_BODY_BYTES: usize = 64 << 20;

pub(crate) const KIND_PAGES: u32 = 1;
pub(crate) const KIND_NOTE: u32 = 2;
pub(crate) const KIND_END: u32 = 3;
pub(crate) const KIND_UNCOMPRESSED_PAGES: u32 = 4;
pub(crate) const KIND_TRACE_EVENTS: u32 = 5;

/// A set of function ids: the kernel's, or with any other number those of some user code.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Space(pub u32);

impl Space {
    /// The kernel and its modules.
    pub const KERNEL: Self = Self(0);
}

/// A sequence of pages in order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stream {
    /// The space of its function ids.
    pub space: Space,
    /// In the kernel, the CPU. Elsewhere, any number that tells it from the space's other streams.
    pub number: u32,
}

impl Stream {
    /// The kernel's events on one CPU.
    pub fn cpu(number: u32) -> Self {
        Self {
            space: Space::KERNEL,
            number,
        }
    }
}

/// A chunk's header.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) kind: u32,
    pub(crate) length: u32,
    pub(crate) stream: Stream,
    pub(crate) checksum: u32,
}

impl Header {
    /// The header's own checksum covers its `offset` in the file, so a chunk cannot go missing.
    pub(crate) fn encode(&self, offset: u64) -> [u8; HEADER_BYTES] {
        let Stream { space, number } = self.stream;
        let fields = [self.kind, self.length, space.0, number, self.checksum, 0];
        let mut fields = fields.map(u32::to_le_bytes);
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&offset.to_le_bytes());
        hasher.update(fields[..5].as_flattened());
        fields[5] = hasher.finalize().to_le_bytes();
        bytemuck::cast(fields)
    }

    pub(crate) fn decode(bytes: [u8; HEADER_BYTES], offset: u64) -> Option<Self> {
        let fields: [[u8; 4]; 6] = bytemuck::cast(bytes);
        let [kind, length, space, number, checksum, _] = fields.map(u32::from_le_bytes);
        let space = Space(space);
        let header = Self {
            kind,
            length,
            stream: Stream { space, number },
            checksum,
        };
        (header.encode(offset) == bytes && length as usize <= MAX_BODY_BYTES).then_some(header)
    }
}
