// SPDX-License-Identifier: MIT OR Apache-2.0

//! The way from a ring to the file: through the [`Sieve`] and the [`Window`], if they are asked for.

use crate::{heat::Heat, options::Run, sieve::Sieve, window::Window};
use anyhow::{Context, Result};
use rftrace_file::{Note, Space, Stream, Writer, CHUNK_PAGES};
use rftrace_format::page::{Decoder, Event, Page, PAGE_BYTES, PAGE_WORDS};
use std::{collections::HashMap, fs::File};

/// The ids of all processes of a run.
pub const SPACE: Space = Space(1);
pub const WRITING: &str = "cannot write the trace";

pub struct Output<'a> {
    pub heat: Option<Heat<'a>>,
    sieve: Option<Sieve>,
    pub sink: Sink,
    /// How many events the threads that have ended had recorded.
    pub events: u64,
}

impl Output<'_> {
    pub fn new(file: File, options: &Run) -> Result<Self> {
        Ok(Self {
            heat: None,
            sieve: options.threshold.map(Sieve::new),
            sink: Sink {
                writer: Writer::new(file).context(WRITING)?,
                always_compresses: options.compress,
                window_pages: options.window_pages(),
                windows: HashMap::new(),
                kept: 0,
                overwritten: 0,
            },
            events: 0,
        })
    }

    pub fn note(&mut self, note: &Note) -> Result<()> {
        self.sink.writer.note(note).context(WRITING)
    }

    pub fn pages(&mut self, ring: u32, pages: &[Page]) -> Result<()> {
        if let Some(heat) = &mut self.heat {
            heat.observe(ring, pages)?;
        }
        match &mut self.sieve {
            Some(sieve) => sieve.sift(ring, pages, &mut self.sink),
            None => self.sink.pages(ring, pages),
        }
    }

    /// Ends a ring's stream with a page that is not full.
    pub fn last_page(&mut self, ring: u32, mut page: Page) -> Result<()> {
        let mut decoder = Decoder::new(&page)?;
        self.events += decoder.header().first_event;
        while let Some(event) = decoder.next(&page)? {
            self.events += u64::from(event.body.is_event());
        }
        // What follows is left from the ring's last round.
        page[decoder.offset()..].fill(0);
        self.pages(ring, &[page])?;
        if let Some(heat) = &mut self.heat {
            heat.end(ring);
        }
        match &mut self.sieve {
            Some(sieve) => sieve.end(ring, &mut self.sink),
            None => self.sink.end(ring),
        }
    }
}

pub struct Sink {
    pub writer: Writer<File>,
    always_compresses: bool,
    window_pages: Option<usize>,
    windows: HashMap<u32, Window>,
    /// The events that the windows which have ended held, and those that they had dropped.
    pub kept: u64,
    pub overwritten: u64,
}

impl Sink {
    pub fn pages(&mut self, number: u32, pages: &[Page]) -> Result<()> {
        match self.window_pages {
            Some(limit) => self.windows.entry(number).or_default().add(pages, limit),
            None => self.write(number, bytemuck::cast_slice(pages)),
        }
    }

    pub fn bytes(&mut self, number: u32, bytes: &[u8]) -> Result<()> {
        let mut pages = vec![[0; PAGE_WORDS]; bytes.len() / PAGE_BYTES];
        bytemuck::cast_slice_mut(&mut pages).copy_from_slice(bytes);
        self.pages(number, &pages)
    }

    pub fn end(&mut self, number: u32) -> Result<()> {
        let Some(window) = self.windows.remove(&number) else {
            return Ok(());
        };
        self.kept += window.kept_events()?;
        self.overwritten += window.dropped_events;
        self.write(number, &window.into_bytes())
    }

    fn write(&mut self, number: u32, bytes: &[u8]) -> Result<()> {
        let stream = Stream {
            space: SPACE,
            number,
        };
        // Compressing a flood of calls would add half as much again to what they cost.
        let is_flood = bytes.len() >= CHUNK_PAGES * PAGE_BYTES;
        let written = match is_flood && !self.always_compresses {
            true => self.writer.plain_pages(stream, bytes),
            false => self.writer.pages(stream, bytes),
        };
        written.context(WRITING)
    }
}

/// Shows `visit` each event of a page, with its payload.
pub fn decode(page: &Page, mut visit: impl FnMut(Event, &[u64])) -> Result<()> {
    let mut decoder = Decoder::new(page)?;
    while let Some(event) = decoder.next(page)? {
        visit(event, decoder.payload(page));
    }
    Ok(())
}
