// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Reader`] reads a file's notes and indexes its pages, so that each stream can then be read on
//! its own.

use crate::{
    chunk::{
        Header, HEADER_BYTES, KIND_END, KIND_NOTE, KIND_PAGES, KIND_TRACE_EVENTS,
        KIND_UNCOMPRESSED_PAGES, MAX_BODY_BYTES, SIGNATURE_BYTES,
    },
    EventRecords, Note, Stream, Unpacker, CHUNK_PAGES, MAGIC, VERSION,
};
use rftrace_format::page::{Page, PAGE_BYTES, PAGE_WORDS};
use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
};

/// Why a file cannot be read.
#[derive(Debug)]
pub enum Error {
    /// Reading failed.
    Io(io::Error),
    /// The file does not start with [`MAGIC`].
    NotATrace,
    /// The file is in this other version of the format.
    Version(u32),
    /// The chunk at this offset is not as it was written.
    Damaged(u64),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::NotATrace => f.write_str("not a trace file"),
            Self::Version(version) => write!(
                f,
                "the file is in format version {version}, and this rftrace reads versions \
                 1 to {VERSION}; use a newer one"
            ),
            Self::Damaged(offset) => write!(
                f,
                "the file is damaged in the chunk at byte {offset}; \
                 `head -c {offset}` gives the part before it, which can be read"
            ),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// A file, or anything else with random access.
pub trait Storage {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` with the bytes at `offset`.
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Storage for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Storage for &[u8] {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        (self.get(offset as usize..).unwrap_or_default()).read_exact(buffer)
    }
}

/// Where a chunk lies.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// Where it starts.
    pub offset: u64,
    /// The size of its body.
    pub length: u32,
    checksum: u32,
    is_uncompressed: bool,
}

/// An open trace file.
pub struct Reader<S> {
    storage: S,
    version: u32,
    /// Each stream's chunks, in order.
    pub streams: BTreeMap<Stream, Vec<Extent>>,
    /// Each CPU's chunks of trace events, in order.
    pub trace_events: BTreeMap<u32, Vec<Extent>>,
    /// Whether its writer did not finish it, or its end was cut off.
    pub is_cut_short: bool,
}

impl<S: Storage> Reader<S> {
    /// Steps through the chunks, and hands each note to `take`.
    pub fn open(storage: S, mut take: impl FnMut(Note)) -> Result<Self, Error> {
        let size = storage.size()?;
        let mut signature = [0; SIGNATURE_BYTES];
        if size < SIGNATURE_BYTES as u64 {
            return Err(Error::NotATrace);
        }
        storage.fill(&mut signature, 0)?;
        let [magic @ .., a, b, c, d] = signature;
        let version = match (magic, u32::from_le_bytes([a, b, c, d])) {
            (MAGIC, version @ 1..=VERSION) => version,
            (MAGIC, version) => return Err(Error::Version(version)),
            _ => return Err(Error::NotATrace),
        };

        let mut reader = Self {
            storage,
            version,
            streams: BTreeMap::new(),
            trace_events: BTreeMap::new(),
            is_cut_short: true,
        };
        let mut offset = SIGNATURE_BYTES as u64;
        while reader.is_cut_short && size - offset >= HEADER_BYTES as u64 {
            let mut bytes = [0; HEADER_BYTES];
            reader.storage.fill(&mut bytes, offset)?;
            let header = Header::decode(bytes, offset).ok_or(Error::Damaged(offset))?;
            let extent = Extent {
                offset,
                length: header.length,
                checksum: header.checksum,
                is_uncompressed: header.kind == KIND_UNCOMPRESSED_PAGES,
            };
            offset += HEADER_BYTES as u64 + u64::from(header.length);
            match header.kind {
                _ if offset > size => break,
                KIND_PAGES | KIND_UNCOMPRESSED_PAGES => reader
                    .streams
                    .entry(header.stream)
                    .or_default()
                    .push(extent),
                KIND_TRACE_EVENTS => {
                    let of_cpu = reader.trace_events.entry(header.stream.number);
                    of_cpu.or_default().push(extent);
                }
                KIND_NOTE => take(reader.note(extent)?),
                KIND_END if offset < size => return Err(Error::Damaged(offset)),
                KIND_END => reader.is_cut_short = false,
                _ => {}
            }
        }
        Ok(reader)
    }

    /// Replaces `pages` with those of one chunk.
    pub fn pages(
        &self,
        extent: Extent,
        unpacker: &mut Unpacker,
        pages: &mut Vec<Page>,
    ) -> Result<(), Error> {
        let (damaged, length) = (Error::Damaged(extent.offset), extent.length as usize);
        if !extent.is_uncompressed {
            let body = self.body(extent)?;
            return unpacker.unpack(self.version, &body, pages).ok_or(damaged);
        }
        if length % PAGE_BYTES != 0 || length / PAGE_BYTES > CHUNK_PAGES {
            return Err(damaged);
        }
        pages.resize(length / PAGE_BYTES, [0; PAGE_WORDS]);
        self.fill(bytemuck::cast_slice_mut(pages), extent)?;
        let words = pages.as_flattened_mut().iter_mut();
        words.for_each(|word| *word = u64::from_le(*word));
        Ok(())
    }

    /// The records of one chunk of trace events.
    pub fn event_records(&self, extent: Extent) -> Result<EventRecords, Error> {
        EventRecords::unpack(&self.body(extent)?).ok_or(Error::Damaged(extent.offset))
    }

    fn note(&self, extent: Extent) -> Result<Note, Error> {
        let (body, mut text) = (self.body(extent)?, Vec::new());
        let mut decoder = zstd::Decoder::with_buffer(&body[..])?.take(MAX_BODY_BYTES as u64);
        let length = decoder.read_to_end(&mut text).ok();
        let note = length.and_then(|_| serde_json::from_slice(&text).ok());
        note.ok_or(Error::Damaged(extent.offset))
    }

    fn body(&self, extent: Extent) -> Result<Vec<u8>, Error> {
        let mut body = vec![0; extent.length as usize];
        self.fill(&mut body, extent)?;
        Ok(body)
    }

    fn fill(&self, body: &mut [u8], extent: Extent) -> Result<(), Error> {
        self.storage
            .fill(body, extent.offset + HEADER_BYTES as u64)?;
        if crc32fast::hash(body) == extent.checksum {
            Ok(())
        } else {
            Err(Error::Damaged(extent.offset))
        }
    }
}
