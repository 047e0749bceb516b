// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TimeFilter`] drops the calls that were shorter than `--threshold`, without the cost of tracing.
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
//! A dropped call's sleep and its cost go to its caller. Each task gets a stream of its own, so that
//! time still runs forward within a stream.

use crate::{
    events::{self, ended_call, for_each_event},
    shared::SessionMemory,
    sites,
    stream_writer::StreamWriter,
};
use anyhow::Result;
use rftrace_file::{pages_of, Cost, PageBuilder};
use rftrace_format::{
    account::Sleep,
    cost::FRACTION_BITS,
    page::{Event, Header, Page},
    record::{self, Body, Call, Cause},
};
use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

pub struct TimeFilter<'a> {
    memory: &'a SessionMemory,
    threshold: u64,
    /// By ring, and then by task.
    tasks: HashMap<u32, BTreeMap<u32, TaskStream>>,
    stream_count: u32,
}

/// What records have said of the innermost call's time, and has not been written.
#[derive(Clone, Copy, Default)]
struct Charges {
    sleep: Sleep,
    /// With [`FRACTION_BITS`].
    tracing: u64,
}

/// An entry that is held back.
struct Held {
    call: Call,
    entry: Event,
    /// Its caller's, from before it.
    earlier: Charges,
    /// The record of its arguments, or nothing.
    values: Vec<u64>,
    /// [`TaskStream::tracing`] as it began.
    tracing: u64,
}

#[derive(Default)]
struct TaskStream {
    stream: u32,
    pages: PageBuilder,
    /// The open calls inside those whose entries are in `pages`.
    held: Vec<Held>,
    charges: Charges,
    /// The record of the next entry's or return's values, or nothing.
    values: Vec<u64>,
    /// All the cost of tracing so far, with [`FRACTION_BITS`].
    tracing: u64,
    latest: Option<Event>,
}

impl<'a> TimeFilter<'a> {
    pub fn new(memory: &'a SessionMemory, threshold: u64) -> Self {
        Self {
            memory,
            threshold,
            tasks: HashMap::new(),
            stream_count: 0,
        }
    }

    pub fn add(&mut self, ring: u32, pages: &[Page], streams: &mut StreamWriter) -> Result<()> {
        let tasks = self.tasks.entry(ring).or_default();
        let cost =
            |call: Call| sites::cost(self.memory, sites::site_of(self.memory, call.function)?);
        for page in pages {
            let mut lost = Header::decode(page)?.lost;
            for_each_event(page, |event, words| {
                let task = tasks.entry(event.task.pid).or_insert_with(|| {
                    self.stream_count += 1;
                    TaskStream {
                        stream: self.stream_count,
                        ..TaskStream::default()
                    }
                });
                if lost > 0 {
                    task.write_held();
                    task.pages.lose(mem::take(&mut lost));
                }
                task.add(event, words, self.threshold, |call| {
                    cost(call).unwrap_or_default()
                });
            })?;
        }
        (tasks.values_mut())
            .try_for_each(|task| streams.pages(task.stream, &pages_of(&task.pages.take_full())))
    }

    /// Ends a ring's streams. Calls that never returned are kept, however short so far.
    pub fn end(&mut self, ring: u32, streams: &mut StreamWriter) -> Result<()> {
        for mut task in self.tasks.remove(&ring).unwrap_or_default().into_values() {
            task.write_held();
            task.latest
                .inspect(|&latest| mem::take(&mut task.charges).write(&mut task.pages, latest));
            streams.pages(task.stream, &pages_of(&task.pages.take_all()))?;
            streams.end(task.stream)?;
        }
        Ok(())
    }
}

impl Charges {
    fn add(&mut self, Self { sleep, tracing }: Self) {
        self.sleep.add(sleep);
        self.tracing = self.tracing.saturating_add(tracing);
    }

    fn write(self, pages: &mut PageBuilder, Event { time, task, .. }: Event) {
        if self.sleep.total() > 0 {
            pages.push(time, task, &record::sleep(self.sleep));
        }
        if self.tracing >> FRACTION_BITS > 0 {
            pages.push(
                time,
                task,
                &record::overhead(self.tracing >> FRACTION_BITS, Cause::HiddenCalls),
            );
        }
    }
}

impl TaskStream {
    fn add(&mut self, event: Event, words: &[u64], threshold: u64, cost: impl Fn(Call) -> Cost) {
        self.latest = Some(event);
        match event.body {
            Body::Sleep(sleep) => self.charges.add(Charges { sleep, tracing: 0 }),
            Body::Overhead(duration, _) => {
                let tracing = duration.saturating_mul(1 << FRACTION_BITS);
                self.tracing = self.tracing.wrapping_add(tracing);
                self.charges.add(Charges {
                    tracing,
                    ..Charges::default()
                });
            }
            Body::Values(_) => self.values = words.into(),
            Body::Entry(call) | Body::Open(call) => {
                self.tracing = self.tracing.wrapping_add(cost(call).outside.into());
                let (earlier, values) = (mem::take(&mut self.charges), mem::take(&mut self.values));
                self.held.push(Held {
                    call,
                    entry: event,
                    earlier,
                    values,
                    tracing: self.tracing,
                });
            }
            body => {
                let values = mem::take(&mut self.values);
                if !ended_call(body)
                    .is_some_and(|call| self.drop_if_short(call, event.time, threshold, cost(call)))
                {
                    self.write_held();
                    mem::take(&mut self.charges).write(&mut self.pages, event);
                    events::copy(&mut self.pages, event, &values);
                    events::copy(&mut self.pages, event, words);
                }
            }
        }
    }

    fn drop_if_short(&mut self, call: Call, time: u64, threshold: u64, cost: Cost) -> bool {
        self.tracing = self.tracing.wrapping_add(cost.inside.into());
        let is_short = self.held.last().is_some_and(|held| {
            let tracing = self.tracing.wrapping_sub(held.tracing) >> FRACTION_BITS;
            held.call == call
                && time.saturating_sub(held.entry.time).saturating_sub(tracing) < threshold
        });
        if let Some(Held { mut earlier, .. }) = is_short.then(|| self.held.pop()).flatten() {
            earlier.tracing = earlier
                .tracing
                .saturating_add(u64::from(cost.inside) + u64::from(cost.outside));
            self.charges.add(earlier);
        }
        is_short
    }

    fn write_held(&mut self) {
        for Held {
            call,
            entry,
            earlier,
            values,
            ..
        } in self.held.drain(..)
        {
            earlier.write(&mut self.pages, entry);
            events::copy(&mut self.pages, entry, &values);
            match entry.body {
                Body::Open(_) => events::copy(&mut self.pages, entry, &record::open(call)),
                _ => events::copy(&mut self.pages, entry, &record::entry(call)),
            }
        }
    }
}
