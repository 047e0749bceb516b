// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`EventQueue`] merges the CPUs' trace events by time, so that they can be put among the calls.

use super::{stream::StreamCursor, tasks::TaskTracker, Summary};
use crate::{calls::Visitor, pairing::Pairer, show::counted};
use anyhow::{ensure, Context, Result};
use rftrace_events::Entry;
use rftrace_file::{EventRecord, EventRecords, Extent, Reader};
use rftrace_format::record::Body;
use std::{cmp::Reverse, collections::BinaryHeap, fs::File};

pub(super) struct EventQueue<'a> {
    reader: &'a Reader<File>,
    cpus: Vec<CpuEvents<'a>>,
    /// The time of each CPU's next record, and the CPU's index.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

struct CpuEvents<'a> {
    cpu: u32,
    records: EventRecords,
    later_chunks: &'a [Extent],
}

impl<'a> EventQueue<'a> {
    pub(super) fn new(reader: &'a Reader<File>) -> Result<Self> {
        let cpus = (reader.trace_events.iter()).map(|(&cpu, later_chunks)| CpuEvents {
            cpu,
            records: EventRecords::default(),
            later_chunks,
        });
        let mut this = Self {
            reader,
            cpus: cpus.collect(),
            queue: BinaryHeap::new(),
        };
        (0..this.cpus.len()).try_for_each(|index| this.enqueue(index))?;
        Ok(this)
    }

    #[inline]
    pub(super) fn next_time(&self) -> Option<u64> {
        self.queue.peek().map(|&Reverse((time, _))| time)
    }

    /// Whether the next event comes before a `record` at `time`. With a coarse clock, it can have
    /// the very time of its call's entry or return.
    #[inline]
    pub(super) fn precedes(&self, time: u64, record: impl FnOnce() -> Option<Body>) -> bool {
        self.next_time().is_some_and(|next| {
            next < time
                || (next == time && matches!(record(), Some(Body::Exit(_) | Body::Return(..))))
        })
    }

    /// Hands the next event to its task. `calls` are the CPUs' streams, which have come up to it.
    #[inline(never)]
    pub(super) fn handle_next(
        &mut self,
        calls: &[StreamCursor],
        tasks: &mut TaskTracker,
        pairer: &mut Pairer<impl Visitor>,
        summary: &mut Summary,
    ) -> Result<()> {
        let Some(Reverse((time, index))) = self.queue.pop() else {
            return Ok(());
        };
        let CpuEvents { cpu, records, .. } = &mut self.cpus[index];
        match records.take() {
            Some(EventRecord::Event(bytes)) => {
                let entry = Entry::new(bytes).context("a trace event is cut short")?;
                let id = entry.id();
                ensure!(
                    pairer.names.trace_events.get(id).is_some(),
                    "a trace event has the id {id}, which no format has"
                );
                tasks.handle_trace_event(calls, *cpu, time, entry, pairer);
            }
            Some(EventRecord::Lost(events)) => {
                summary.lost_trace_events = summary.lost_trace_events.saturating_add(events);
                let text = format!("{} lost on CPU {cpu}", counted(events, "trace event"));
                pairer.visitor.muted(time, &text);
            }
            None => {}
        }
        pairer.visitor.check()?;
        self.enqueue(index)
    }

    fn enqueue(&mut self, index: usize) -> Result<()> {
        let cpu = &mut self.cpus[index];
        while let (None, [chunk, rest @ ..]) = (cpu.records.next_time(), cpu.later_chunks) {
            (cpu.records, cpu.later_chunks) = (self.reader.event_records(*chunk)?, rest);
        }
        let next = cpu.records.next_time();
        self.queue.extend(next.map(|time| Reverse((time, index))));
        Ok(())
    }
}
