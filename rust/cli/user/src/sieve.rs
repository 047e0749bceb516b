// SPDX-License-Identifier: MIT OR Apache-2.0

//! Drops the calls that were too short. An entry is held back until its call has proved long
//! enough, so each task gets a stream of its own, in which time still runs forward.

use crate::output::{decode, Sink};
use anyhow::Result;
use rftrace_core::{
    page::{Event, Page},
    record::{self, Body, Call},
};
use rftrace_file::PageBuilder;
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
    open: Vec<(Call, Event)>,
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
        if let Body::Entry(call) | Body::Open(call) = event.body {
            self.open.push((call, event));
        } else if let Body::Marker(context, length) = event.body {
            self.write_entries();
            let marker = [&record::marker_prefix(context, length), payload].concat();
            self.pages.push(event.time, event.task, &marker);
        } else if let Some((call, _)) = event.body.as_return() {
            let is_short = self.open[self.written..]
                .last()
                .is_some_and(|(open, entry)| {
                    *open == call && event.time.saturating_sub(entry.time) < threshold
                });
            if !is_short {
                self.write_entries();
                write(&mut self.pages, event);
            }
            // A context may have made or ended some of its calls in another thread.
            if let Some(index) = self.open.iter().rposition(|(open, _)| *open == call) {
                self.open.truncate(index);
                self.written = self.written.min(index);
            }
        }
    }

    fn write_entries(&mut self) {
        for &(_, entry) in &self.open[self.written..] {
            write(&mut self.pages, entry);
        }
        self.written = self.open.len();
    }
}

fn write(pages: &mut PageBuilder, Event { time, task, body }: Event) {
    let mut push = |record: &[u64]| pages.push(time, task, record);
    match body {
        Body::Entry(call) => push(&record::entry(call)),
        Body::Open(call) => push(&record::open(call)),
        Body::Exit(call) => push(&record::exit(call)),
        Body::Return(call, outcome) => push(record::returned(call, outcome, &mut [0; 4])),
        _ => {}
    }
}
