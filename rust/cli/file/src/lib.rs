// SPDX-License-Identifier: MIT OR Apache-2.0

//! The trace file: raw pages, and the [`Note`]s that give them a meaning on any machine.
//! `Documentation/trace-file.md` is the specification.
//!
//! ```
//! use rftrace_file::{Note, Object, Space, Stream, Symbol, Writer};
//! # let pages = [0; 4096];
//! let mut writer = Writer::new(Vec::new())?;
//! writer.pages(Stream::cpu(0), &pages)?;
//! writer.note(&Note::Object(Object {
//!     space: Space::KERNEL,
//!     symbols: vec![Symbol::new(0xffff_ffff_8100_0000, 0x80, "vfs_read")],
//!     ..Object::default()
//! }))?;
//! let (file, size) = writer.finish()?;
//! assert_eq!(file.len() as u64, size);
//! # std::io::Result::Ok(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod arguments;
mod builder;
pub mod call_graph;
mod chunk;
mod notes;
mod packing;
mod reader;
mod trace_events;
mod writer;

pub use builder::{pages_of, PageBuilder};
pub use chunk::{Space, Stream, MAGIC, VERSION};
pub use notes::*;
pub use packing::{Packed, Packer, Unpacker, CHUNK_PAGES};
pub use reader::{Error, Extent, Reader, Storage};
pub use trace_events::{EventChunk, EventRecord, EventRecords, PackedEvents};
pub use writer::Writer;
