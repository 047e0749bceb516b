// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`FlightRecorder`]: a stream's last pages, and the calls that were open when those began.

use crate::events::{for_each_event, OpenCalls};
use anyhow::Result;
use rftrace_file::PageBuilder;
use rftrace_format::{
    page::Page,
    record::{self, Task},
};
use std::collections::{BTreeMap, VecDeque};

#[derive(Default)]
pub struct FlightRecorder {
    pages: VecDeque<Page>,
    /// By task id.
    open: BTreeMap<u32, (Task, OpenCalls)>,
    pub dropped_events: u64,
    last_dropped_at: u64,
}

impl FlightRecorder {
    /// Keeps one page more than `limit`, since the last is only partly filled.
    pub fn add(&mut self, pages: &[Page], limit: usize) -> Result<()> {
        for page in pages {
            self.pages.push_back(*page);
            if self.pages.len() > limit + 1 {
                self.drop_oldest()?;
            }
        }
        Ok(())
    }

    fn drop_oldest(&mut self) -> Result<()> {
        for_each_event(&self.pages[0], |event, _| {
            let (task, open) = self.open.entry(event.task.pid).or_default();
            *task = event.task;
            open.follow(event);
            self.dropped_events += u64::from(event.body.is_event());
            self.last_dropped_at = event.time;
        })?;
        self.pages.pop_front();
        Ok(())
    }

    pub fn kept_events(&self) -> Result<u64> {
        let mut count = 0;
        for page in &self.pages {
            for_each_event(page, |event, _| count += u64::from(event.body.is_event()))?;
        }
        Ok(count)
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        let mut start = PageBuilder::default();
        if self.dropped_events > 0 {
            start.lose(self.dropped_events);
        }
        for (task, open) in self.open.into_values() {
            for &call in open.as_slice() {
                start.push(self.last_dropped_at, task, &record::open(call));
            }
        }
        let mut bytes = start.take_all();
        bytes.extend_from_slice(bytemuck::cast_slice(self.pages.make_contiguous()));
        bytes
    }
}
