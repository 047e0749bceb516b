// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`StreamWriter`] writes pages to the trace file: at once, or under `--last` when their stream ends.

use crate::{compression::Compression, flight_recorder::FlightRecorder, options::Run};
use anyhow::{Context, Result};
use rftrace_file::{Note, Space, Stream, Writer};
use rftrace_format::page::{Page, PAGE_BYTES};
use std::{collections::HashMap, fs::File};

/// The one space of function ids that all processes of a run share.
pub const SPACE: Space = Space(1);
pub const WRITE_FAILED: &str = "cannot write the trace";

pub struct StreamWriter {
    pub writer: Writer<File>,
    compression: Compression,
    flight_recorder_pages: Option<usize>,
    /// By stream.
    flight_recorders: HashMap<u32, FlightRecorder>,
    /// The events that the flight recorders of ended streams held.
    pub kept: u64,
    /// The events that those had dropped.
    pub overwritten: u64,
}

impl StreamWriter {
    pub fn new(file: File, options: &Run) -> Result<Self> {
        Ok(Self {
            writer: Writer::new(file).context(WRITE_FAILED)?,
            compression: Compression::new(options.compress),
            flight_recorder_pages: options.flight_recorder_pages(),
            flight_recorders: HashMap::new(),
            kept: 0,
            overwritten: 0,
        })
    }

    pub fn note(&mut self, note: &Note) -> Result<()> {
        self.writer.note(note).context(WRITE_FAILED)
    }

    pub fn pages(&mut self, number: u32, pages: &[Page]) -> Result<()> {
        match self.flight_recorder_pages {
            Some(limit) => self
                .flight_recorders
                .entry(number)
                .or_default()
                .add(pages, limit),
            None => self.write(number, bytemuck::cast_slice(pages)),
        }
    }

    pub fn end(&mut self, number: u32) -> Result<()> {
        if let Some(recorder) = self.flight_recorders.remove(&number) {
            self.kept += recorder.kept_events()?;
            self.overwritten += recorder.dropped_events;
            self.write(number, &recorder.into_bytes())?;
        }
        self.compression.end(number);
        Ok(())
    }

    fn write(&mut self, number: u32, bytes: &[u8]) -> Result<()> {
        let stream = Stream {
            space: SPACE,
            number,
        };
        let written = if self
            .compression
            .is_due(number, (bytes.len() / PAGE_BYTES) as u32)
        {
            self.writer.pages(stream, bytes)
        } else {
            self.writer.uncompressed_pages(stream, bytes)
        };
        written.context(WRITE_FAILED)
    }
}
