// SPDX-License-Identifier: MIT OR Apache-2.0

//! A long trace from a short recording.

use anyhow::Result;
use rftrace_file::{Reader, Unpacker, Writer};
use rftrace_format::page::Header;
use std::fs::File;

/// Longer than any recording.
const PERIOD_NS: u64 = 3_600_000_000_000;

/// Writes the events of `recording` so many times, each copy later than the one before.
pub fn write(path: &str, recording: &str, copies: u64) -> Result<()> {
    let (mut writer, mut notes) = (Writer::new(File::create(path)?)?, Vec::new());
    let reader = Reader::open(File::open(recording)?, |note| notes.push(note))?;
    notes.iter().try_for_each(|note| writer.note(note))?;
    let (mut unpacker, mut pages) = (Unpacker::default(), Vec::new());
    for copy in 0..copies {
        for (&stream, extents) in &reader.streams {
            for &extent in extents {
                reader.pages(extent, &mut unpacker, &mut pages)?;
                for page in &mut pages {
                    let mut header = Header::decode(page)?;
                    header.timebase.offset = header.timebase.offset.wrapping_add(copy * PERIOD_NS);
                    let words = header.encode();
                    page[..words.len()].copy_from_slice(&words);
                }
                let bytes = pages.as_flattened().iter().flat_map(|it| it.to_le_bytes());
                writer.pages(stream, &Vec::from_iter(bytes))?;
            }
        }
    }
    Ok(writer.finish().map(drop)?)
}
