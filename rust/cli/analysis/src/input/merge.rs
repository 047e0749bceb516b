// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes the events of all streams in such an order that each task's are in order of time.

use super::{
    lane::{Lane, Supply},
    records::Records,
    tasks::{self, Tasks, FIRST_COROUTINE},
    Summary,
};
use crate::{calls::Visitor, muting::Muting, pairing::Pairer};
use anyhow::{ensure, Result};
use indicatif::ProgressBar;
use rftrace_file::{Reader, Space, Unpacker};
use rftrace_format::{record::Body, sched::SchedRecord, tree::Tree};
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    fs::File,
    mem,
};

/// The most steps, each up to a page long, between two questions to the visitor whether it can go on.
const MAX_RUN: u32 = 256;

/// The most that a kernel can have. Each holds a chunk in memory, however small that is in the file.
const MAX_CPUS: usize = 8192;

/// With `needs_order`, different tasks' events come in order of time as well.
pub(super) fn read(
    reader: &Reader<File>,
    needs_order: bool,
    mut tasks: Tasks,
    pairer: &mut Pairer<impl Visitor>,
    summary: &mut Summary,
    progress: &ProgressBar,
) -> Result<()> {
    let streams = reader.streams.keys();
    let cpus = streams.filter(|it| it.space == Space::KERNEL).count();
    ensure!(cpus <= MAX_CPUS, "it has streams of over {MAX_CPUS} CPUs");
    let mut supply = Supply {
        reader,
        unpacker: Unpacker::default(),
        progress: ProgressBar::hidden(),
    };
    let (mut lanes, mut queue, mut start) = (Vec::new(), BinaryHeap::new(), u64::MAX);
    let mut records = Records::default();
    for (&stream, extents) in &reader.streams {
        if stream.space == Space::KERNEL {
            start = start.min(earliest_whole_call(Lane::new(stream, extents), &mut supply));
        }
        let mut lane = Lane::new(stream, extents);
        lane.head = lane.next(0, &mut supply)?;
        if lane.lost > 0 {
            records.note_loss(stream);
        }
        match lane.head {
            Some(first) => queue.push(Reverse((first.time, lanes.len()))),
            None => report_loss(&mut lane, pairer, summary),
        }
        // There can be many threads, so one holds no pages until its turn comes.
        lanes.push(if lane.cpu().is_some() {
            lane
        } else {
            Lane::new(stream, extents)
        });
    }
    supply.progress = progress.clone();
    pairer.selection.start = queue
        .peek()
        .map_or(0, |&Reverse((time, _))| time.min(start));

    let is_mixed = 0 < cpus && cpus < lanes.len();
    let mut mutings = VecDeque::from(pairer.names.mutings.list());
    while let Some(Reverse((time, index))) = queue.pop() {
        let next_muting = report_mutings(&mut mutings, time, pairer);
        let head = match lanes[index].head {
            None => lanes[index].next(0, &mut supply)?,
            head => head,
        };
        let Some(mut event) = head else { continue };
        let task = event.task;
        let stack = tasks.take(&lanes[..cpus], &lanes[index], &event, pairer);
        let lane = &mut lanes[index];
        if lane.lost > 0 {
            records.note_loss(lane.stream);
            report_loss(lane, pairer, summary);
        }
        // While a task stays in one stream it has no events in another, so the others can wait.
        let limit = match queue.peek() {
            Some(&Reverse((time, _))) if needs_order || is_mixed || task.pid >= FIRST_COROUTINE => {
                time
            }
            _ => u64::MAX,
        };
        let limit = limit.min(next_muting);
        let mut run = 0;
        lane.head = match stack {
            None => {
                summary.end = summary.end.max(event.time);
                lane.next(event.time, &mut supply)?
            }
            Some(stack) => loop {
                let latest = records.take(lane, &event, limit, stack, pairer)?;
                run += 1;
                (summary.end, lane.busy_until) = (summary.end.max(latest), latest);
                match lane.next(latest, &mut supply)? {
                    Some(next)
                        if next.task == task
                            && next.time <= limit
                            && lane.lost == 0
                            && run < MAX_RUN
                            && !tasks::needs_order(&next.body) =>
                    {
                        event = next;
                    }
                    other => break other,
                }
            },
        };
        match lane.head {
            Some(next) => queue.push(Reverse((next.time, index))),
            None => report_loss(lane, pairer, summary),
        }
        pairer.visitor.check()?;
    }
    report_mutings(&mut mutings, u64::MAX, pairer);
    tasks.end_all(&lanes[..cpus], summary.end, pairer);
    Ok(())
}

/// A call under a threshold, or a tree, is recorded at its end, so the one that began first can be
/// anywhere in a stream without entries. Damage is left for the reading proper to report.
fn earliest_whole_call(mut lane: Lane, supply: &mut Supply) -> u64 {
    let mut earliest = u64::MAX;
    while let Ok(Some(event)) = lane.next(0, supply) {
        let duration = match event.body {
            Body::Entry(_) | Body::Function(_) => break,
            Body::Return(_, outcome) => outcome.duration,
            Body::Sched(SchedRecord::Unreturned { duration, .. }) => Some(duration),
            Body::TreePart(part) if part.first == 0 => {
                Tree::new(lane.payload()).root().map(|root| root.duration)
            }
            _ => None,
        };
        earliest = earliest.min(event.time.saturating_sub(duration.unwrap_or(0)));
    }
    earliest
}

/// Reports those that began before `time`, and returns when the next begins.
fn report_mutings(
    left: &mut VecDeque<Muting>,
    time: u64,
    pairer: &mut Pairer<impl Visitor>,
) -> u64 {
    let count = left.partition_point(|muting| muting.span.since_ns < time);
    for muting in left.drain(..count) {
        let time = muting.span.since_ns.max(pairer.selection.start);
        pairer.visitor.muted(time, &muting.to_string());
    }
    left.front().map_or(u64::MAX, |next| next.span.since_ns)
}

fn report_loss(lane: &mut Lane, pairer: &mut Pairer<impl Visitor>, summary: &mut Summary) {
    let events = mem::take(&mut lane.lost);
    if events > 0 {
        summary.lost = summary.lost.saturating_add(events);
        let time = lane.latest.max(pairer.selection.start);
        pairer.visitor.lost(lane.cpu(), time, events);
    }
}
