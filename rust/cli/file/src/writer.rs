// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Writer`] writes a file from front to back, so that it can go to a pipe, and be read even if it
//! is cut short.

use crate::{
    call_graph::CallGraph,
    chunk::{
        Header, KIND_END, KIND_NOTE, KIND_PAGES, KIND_TRACE_EVENTS, KIND_UNCOMPRESSED_PAGES,
        MAX_BODY_BYTES, SIGNATURE_BYTES,
    },
    pages_of, Note, Object, Packed, PackedEvents, Packer, Stream, CHUNK_PAGES, MAGIC, VERSION,
};
use rftrace_format::page::PAGE_BYTES;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    mem,
};

const CHUNK_BYTES: usize = CHUNK_PAGES * PAGE_BYTES;
/// Bounds the memory of buffered pages: with more streams than this, all are flushed.
const MAX_BUFFERED_STREAMS: usize = 512;
/// Longer lists of symbols or of nodes are split, to keep each note within its limit.
const ITEMS_PER_NOTE: usize = 2048;
const NOTE_LEVEL: i32 = 1;

/// Writes a trace file. It writes in large pieces, so `W` needs no buffer.
pub struct Writer<W> {
    out: W,
    size: u64,
    packer: Packer,
    buffered: BTreeMap<Stream, Vec<u8>>,
}

impl<W: Write> Writer<W> {
    /// Writes the signature.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            out,
            size: SIGNATURE_BYTES as u64,
            packer: Packer::new()?,
            buffered: BTreeMap::new(),
        })
    }

    /// How many bytes have been written.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds any number of whole pages to a stream. Less than a chunk is buffered until more come,
    /// or until [`Self::flush`]. Streams may be interleaved in any way.
    pub fn pages(&mut self, stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
        check_whole(bytes)?;
        if let Some(buffered) = self.buffered.get_mut(&stream) {
            let (head, rest) = bytes.split_at(bytes.len().min(CHUNK_BYTES - buffered.len()));
            buffered.extend_from_slice(head);
            if buffered.len() == CHUNK_BYTES {
                self.write_buffered(stream)?;
            }
            bytes = rest;
        }
        for piece in bytes.chunks(CHUNK_BYTES) {
            if piece.len() == CHUNK_BYTES {
                self.write_pages(stream, piece)?;
            } else {
                self.buffered.insert(stream, piece.to_vec());
            }
        }
        if self.buffered.len() > MAX_BUFFERED_STREAMS {
            self.flush()?;
        }
        Ok(())
    }

    /// Writes whole pages at once, without compressing or copying them.
    pub fn uncompressed_pages(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        check_whole(bytes)?;
        self.write_buffered(stream)?;
        let mut pieces = bytes.chunks(CHUNK_BYTES);
        pieces.try_for_each(|piece| self.write_chunk(KIND_UNCOMPRESSED_PAGES, stream, piece))
    }

    /// Adds pages that a [`Packer`] has compressed.
    pub fn packed(&mut self, packed: &Packed) -> io::Result<()> {
        self.write_buffered(packed.stream)?;
        self.write_packed(packed)
    }

    /// Adds a chunk of one CPU's trace events.
    pub fn trace_events(&mut self, events: &PackedEvents) -> io::Result<()> {
        self.write_chunk(KIND_TRACE_EVENTS, Stream::cpu(events.cpu), &events.body)
    }

    /// Writes a note at once, in several pieces if it is long.
    pub fn note(&mut self, note: &Note) -> io::Result<()> {
        match note {
            Note::Object(object) if object.symbols.len() > ITEMS_PER_NOTE => {
                self.write_object_in_pieces(object)
            }
            Note::CallGraph(graph) if graph.nodes.len() + graph.unplaced.len() > ITEMS_PER_NOTE => {
                self.write_graph_in_pieces(graph)
            }
            _ => self.write_note(note),
        }
    }

    fn write_note(&mut self, note: &Note) -> io::Result<()> {
        let text = serde_json::to_vec(note)?;
        if text.len() > MAX_BODY_BYTES {
            let message = format!("a note of {} bytes is too long", text.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let body = zstd::bulk::compress(&text, NOTE_LEVEL)?;
        self.write_chunk(KIND_NOTE, Stream::cpu(0), &body)
    }

    /// Writes the buffered pages, so that a file cut short here has them.
    pub fn flush(&mut self) -> io::Result<()> {
        for (stream, bytes) in mem::take(&mut self.buffered) {
            self.write_pages(stream, &bytes)?;
        }
        self.out.flush()
    }

    /// Marks the file as complete, and returns it with its size.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        self.flush()?;
        self.write_chunk(KIND_END, Stream::cpu(0), &[])?;
        self.out.flush()?;
        Ok((self.out, self.size))
    }

    fn write_graph_in_pieces(&mut self, graph: &CallGraph) -> io::Result<()> {
        let piece = |nodes: &[_], unplaced: &[_]| {
            Note::CallGraph(CallGraph {
                nodes: nodes.into(),
                unplaced: unplaced.into(),
                ..*graph
            })
        };
        let nodes = graph.nodes.chunks(ITEMS_PER_NOTE).map(|it| piece(it, &[]));
        let unplaced = graph
            .unplaced
            .chunks(ITEMS_PER_NOTE)
            .map(|it| piece(&[], it));
        nodes
            .chain(unplaced)
            .try_for_each(|note| self.write_note(&note))
    }

    fn write_object_in_pieces(&mut self, object: &Object) -> io::Result<()> {
        object
            .symbols
            .chunks(ITEMS_PER_NOTE)
            .try_for_each(|symbols| {
                self.write_note(&Note::Object(Object {
                    symbols: symbols.to_vec(),
                    name: object.name.clone(),
                    build_id: object.build_id.clone(),
                    debug_package: object.debug_package.clone(),
                    ..*object
                }))
            })
    }

    fn write_buffered(&mut self, stream: Stream) -> io::Result<()> {
        let buffered = self.buffered.remove(&stream);
        buffered.map_or(Ok(()), |bytes| self.write_pages(stream, &bytes))
    }

    fn write_pages(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let packed = match bytemuck::try_cast_slice(bytes) {
            Ok(pages) => self.packer.pack(stream, pages)?,
            Err(_) => self.packer.pack(stream, &pages_of(bytes))?,
        };
        self.write_packed(&packed)
    }

    fn write_packed(&mut self, packed: &Packed) -> io::Result<()> {
        self.write_with_checksum(KIND_PAGES, packed.stream, &packed.body, packed.checksum)
    }

    fn write_chunk(&mut self, kind: u32, stream: Stream, body: &[u8]) -> io::Result<()> {
        self.write_with_checksum(kind, stream, body, crc32fast::hash(body))
    }

    fn write_with_checksum(
        &mut self,
        kind: u32,
        stream: Stream,
        body: &[u8],
        checksum: u32,
    ) -> io::Result<()> {
        let header = Header {
            kind,
            length: body.len() as u32,
            stream,
            checksum,
        };
        let header = header.encode(self.size);
        self.out.write_all(&header)?;
        self.out.write_all(body)?;
        self.size += (header.len() + body.len()) as u64;
        Ok(())
    }
}

fn check_whole(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() % PAGE_BYTES == 0 {
        return Ok(());
    }
    let message = format!("{} bytes are not whole pages", bytes.len());
    Err(io::Error::new(io::ErrorKind::InvalidInput, message))
}
