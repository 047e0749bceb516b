// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Output`]: the stages that a ring's pages pass on their way to the file.

use crate::{muting::Muter, stream_writer::StreamWriter, time_filter::TimeFilter};
use anyhow::Result;
use rftrace_format::page::Page;

pub struct Output<'a> {
    pub muter: Option<Muter<'a>>,
    pub time_filter: Option<TimeFilter<'a>>,
    pub streams: StreamWriter,
    /// How many events the threads that have ended had recorded.
    pub events: u64,
    /// How many their pages say are missing.
    pub lost: u64,
}

impl Output<'_> {
    pub fn pages(&mut self, ring: u32, pages: &[Page]) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        if let Some(muter) = &mut self.muter {
            muter.observe(ring, pages)?;
        }
        match &mut self.time_filter {
            Some(time_filter) => time_filter.add(ring, pages, &mut self.streams),
            None => self.streams.pages(ring, pages),
        }
    }

    /// Ends a ring's stream.
    pub fn end(&mut self, ring: u32) -> Result<()> {
        if let Some(muter) = &mut self.muter {
            muter.end(ring);
        }
        match &mut self.time_filter {
            Some(time_filter) => time_filter.end(ring, &mut self.streams),
            None => self.streams.end(ring),
        }
    }
}
