// SPDX-License-Identifier: MIT OR Apache-2.0

//! Drops the calls that were too short. An entry is held back until its call has proved long
//! enough, so each task gets a stream of its own, in which time still runs forward.

use crate::{
    open_calls::OpenCalls,
    output::{decode, Sink},
};
use anyhow::Result;
use rftrace_file::PageBuilder;
use rftrace_format::{
    page::{Event, Page},
    record::{self, Body},
};
use std::collections::{BTreeMap, HashMap};

pub struct Sieve {
    threshold: u64,
    /// By ring, and then by task.
    lanes: HashMap<u32, BTreeMap<u32, Lane>>,
    streams: u32,
}

#[derive(Default)]
struct Lane {
    stream: u32,
    pages: PageBuilder,
    /// The entries of the open calls, of which the first `written` are in `pages`.
    open: OpenCalls,
    written: usize,
}

impl Sieve {
    pub fn new(threshold: u64) -> Self {
        Self {
            threshold,
            lanes: HashMap::new(),
            streams: 0,
        }
    }

    pub fn sift(&mut self, ring: u32, pages: &[Page], sink: &mut Sink) -> Result<()> {
        let lanes = self.lanes.entry(ring).or_default();
        for page in pages {
            decode(page, |event, payload| {
                let lane = lanes.entry(event.task.pid).or_insert_with(|| {
                    self.streams += 1;
                    Lane {
                        stream: self.streams,
                        ..Lane::default()
                    }
                });
                lane.add(event, payload, self.threshold);
            })?;
        }
        (lanes.values_mut()).try_for_each(|lane| sink.bytes(lane.stream, &lane.pages.take_full()))
    }

    /// Keeps the calls that never ended, however young.
    pub fn end(&mut self, ring: u32, sink: &mut Sink) -> Result<()> {
        for mut lane in self.lanes.remove(&ring).unwrap_or_default().into_values() {
            lane.write_entries();
            sink.bytes(lane.stream, &lane.pages.take_all())?;
            sink.end(lane.stream)?;
        }
        Ok(())
    }
}

impl Lane {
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
