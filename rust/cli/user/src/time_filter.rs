// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TimeFilter`] drops the calls that were shorter than `--threshold`.
//!
//! An entry is held back until its call has proved long enough. With a threshold of 5:
//!
//! ```text
//! time   0       1       2      3       9      10
//! in     f in    g in    g out  h in    h out  f out
//! held   f       f g     f      f h
//! out                                   f in at 0, h in at 3, h out; then f out
//! ```
//!
//! Each task gets a stream of its own, so that time still runs forward within a stream.

use crate::{
    events::{for_each_event, OpenCalls},
    stream_writer::StreamWriter,
};
use anyhow::Result;
use rftrace_file::PageBuilder;
use rftrace_format::{
    page::{Event, Page},
    record::{self, Body},
};
use std::collections::{BTreeMap, HashMap};

pub struct TimeFilter {
    threshold: u64,
    /// By ring, and then by task.
    tasks: HashMap<u32, BTreeMap<u32, TaskStream>>,
    stream_count: u32,
}

#[derive(Default)]
struct TaskStream {
    stream: u32,
    pages: PageBuilder,
    /// The entries of the open calls, of which the first `written` are in `pages`.
    open: OpenCalls,
    written: usize,
}

impl TimeFilter {
    pub fn new(threshold: u64) -> Self {
        Self {
            threshold,
            tasks: HashMap::new(),
            stream_count: 0,
        }
    }

    pub fn add(&mut self, ring: u32, pages: &[Page], streams: &mut StreamWriter) -> Result<()> {
        let tasks = self.tasks.entry(ring).or_default();
        for page in pages {
            for_each_event(page, |event, payload| {
                let task = tasks.entry(event.task.pid).or_insert_with(|| {
                    self.stream_count += 1;
                    TaskStream {
                        stream: self.stream_count,
                        ..TaskStream::default()
                    }
                });
                task.add(event, payload, self.threshold);
            })?;
        }
        (tasks.values_mut())
            .try_for_each(|task| streams.bytes(task.stream, &task.pages.take_full()))
    }

    /// Ends a ring's streams. Calls that never returned are kept, however short so far.
    pub fn end(&mut self, ring: u32, streams: &mut StreamWriter) -> Result<()> {
        for mut task in self.tasks.remove(&ring).unwrap_or_default().into_values() {
            task.write_entries();
            streams.bytes(task.stream, &task.pages.take_all())?;
            streams.end(task.stream)?;
        }
        Ok(())
    }
}

impl TaskStream {
    fn add(&mut self, event: Event, payload: &[u64], threshold: u64) {
        if let Body::Marker(context, length) = event.body {
            self.write_entries();
            let marker = [&record::marker_prefix(context, length), payload].concat();
            self.pages.push(event.time, event.task, &marker);
        } else if let Some((call, _)) = event.body.as_return() {
            let is_short =
                self.open.as_slice()[self.written..]
                    .last()
                    .is_some_and(|(open, entry)| {
                        *open == call && event.time.saturating_sub(entry.time) < threshold
                    });
            if !is_short {
                self.write_entries();
                write(&mut self.pages, event);
            }
        }
        self.open.follow(event);
        self.written = self.written.min(self.open.as_slice().len());
    }

    fn write_entries(&mut self) {
        for &(_, entry) in &self.open.as_slice()[self.written..] {
            write(&mut self.pages, entry);
        }
        self.written = self.open.as_slice().len();
    }
}

fn write(pages: &mut PageBuilder, Event { time, task, body }: Event) {
    let mut push = |record: &[u64]| pages.push(time, task, record);
    match body {
        Body::Entry(call) => push(&record::entry(call)),
        Body::Open(call) => push(&record::open(call)),
        Body::Exit(call) => push(&record::exit(call)),
        Body::Return(call, outcome) => push(record::returned(call, outcome, &mut [0; 5])),
        _ => {}
    }
}
