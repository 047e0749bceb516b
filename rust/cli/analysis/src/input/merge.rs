// SPDX-License-Identifier: MIT OR Apache-2.0

//! Merges the streams. Each task's events are handled in order of time; different tasks' only where
//! that matters, since long runs from one stream are faster.

use super::{
    read_ahead::{self, ReadAhead},
    records::RecordHandler,
    stream::{ChunkSource, StreamCursor},
    tasks::{self, TaskTracker, FIRST_COROUTINE},
    trace_events::EventQueue,
    Summary,
};
use crate::{calls::Visitor, muting::MutedFunction, pairing::Pairer};
use anyhow::{ensure, Result};
use indicatif::ProgressBar;
use rftrace_file::{Reader, Space};
use rftrace_format::{record::Body, sched::SchedRecord, tree::Tree};
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    fs::File,
    mem,
};

/// How many runs of events, each up to a page long, are handled between two calls of
/// [`Visitor::check`].
const MAX_RUN: u32 = 256;

/// The most CPUs that a kernel can have. Each keeps an unpacked chunk in memory, so this bounds
/// what a small file can take.
const MAX_CPUS: usize = 8192;

/// With `needs_order`, different tasks' events come in order of time as well.
pub(super) fn read(
    reader: &Reader<File>,
    needs_order: bool,
    tasks: TaskTracker,
    pairer: &mut Pairer<impl Visitor>,
    summary: &mut Summary,
    progress: &ProgressBar,
) -> Result<()> {
    ReadAhead::scope(reader, read_ahead::workers_for(reader), |read_ahead| {
        let chunks = ChunkSource {
            reader,
            read_ahead,
            progress: ProgressBar::hidden(),
            complete_until: summary.recording.complete_until,
        };
        merge(chunks, needs_order, tasks, pairer, summary, progress)
    })
}

fn merge(
    mut chunks: ChunkSource,
    needs_order: bool,
    mut tasks: TaskTracker,
    pairer: &mut Pairer<impl Visitor>,
    summary: &mut Summary,
    progress: &ProgressBar,
) -> Result<()> {
    let reader = chunks.reader;
    let streams = reader.streams.keys();
    let cpus = streams.filter(|it| it.space == Space::KERNEL).count();
    ensure!(
        cpus.max(reader.trace_events.len()) <= MAX_CPUS,
        "it has streams of over {MAX_CPUS} CPUs"
    );
    let mut trace_events = EventQueue::new(reader)?;
    let (mut cursors, mut queue, mut start) = (Vec::new(), BinaryHeap::new(), u64::MAX);
    let mut records = RecordHandler::default();
    for (&stream, extents) in &reader.streams {
        if stream.space == Space::KERNEL {
            start = start.min(earliest_completed_call(
                StreamCursor::new(stream, extents),
                &mut chunks,
            ));
        }
        let mut cursor = StreamCursor::new(stream, extents);
        cursor.head = cursor.next(0, &mut chunks)?;
        if cursor.lost > 0 {
            records.note_loss(stream);
        }
        match cursor.head {
            Some(first) => queue.push(Reverse((first.time, cursors.len()))),
            None => report_loss(&mut cursor, pairer, summary),
        }
        // A program can have many threads, so a thread's cursor holds no pages until it is reached.
        cursors.push(if cursor.cpu().is_some() {
            cursor
        } else {
            StreamCursor::new(stream, extents)
        });
    }
    chunks.progress = progress.clone();
    let first_record = queue.peek().map(|&Reverse((time, _))| time.min(start));
    let firsts = first_record.into_iter().chain(trace_events.next_time());
    pairer.selection.start = firsts.min().unwrap_or(0);

    let is_mixed = 0 < cpus && cpus < cursors.len();
    let mut muted_functions = VecDeque::from(pairer.names.muted_functions.list());
    while let Some(Reverse((time, index))) = queue.pop() {
        while trace_events.precedes(time, || Some(cursors[index].head?.body)) {
            trace_events.handle_next(&cursors[..cpus], &mut tasks, pairer, summary)?;
        }
        let next_muted = report_muted(&mut muted_functions, time, pairer);
        let head = match cursors[index].head {
            None => cursors[index].next(0, &mut chunks)?,
            head => head,
        };
        let Some(mut event) = head else { continue };
        let task = event.task;
        // A loss comes before the scheduler's event that follows it.
        let is_loss_first = tasks.reports_schedule;
        if is_loss_first {
            announce_loss(&cursors[index], pairer);
        }
        let stack = tasks.handle(&cursors[..cpus], &cursors[index], &event, pairer);
        let cursor = &mut cursors[index];
        if cursor.lost > 0 {
            records.note_loss(cursor.stream);
            if !is_loss_first {
                announce_loss(cursor, pairer);
            }
            count_loss(cursor, summary);
        }
        // While a task stays in one stream it has no events in another, so the others can wait.
        let limit = match queue.peek() {
            Some(&Reverse((time, _))) if needs_order || is_mixed || task.pid >= FIRST_COROUTINE => {
                time
            }
            _ => u64::MAX,
        };
        let next_event = trace_events.next_time().unwrap_or(u64::MAX);
        let limit = limit.min(next_muted).min(next_event.saturating_sub(1));
        let mut run = 0;
        cursor.head = match stack {
            None => {
                summary.end = summary.end.max(event.time);
                cursor.next(event.time, &mut chunks)?
            }
            Some(stack) => loop {
                let latest = records.handle(cursor, &event, limit, stack, pairer)?;
                run += 1;
                (summary.end, cursor.busy_until) = (summary.end.max(latest), latest);
                match cursor.next(latest, &mut chunks)? {
                    Some(next)
                        if next.task == task
                            && next.time <= limit
                            && cursor.lost == 0
                            && run < MAX_RUN
                            && !tasks::needs_order(&next.body) =>
                    {
                        event = next;
                    }
                    other => break other,
                }
            },
        };
        match cursor.head {
            Some(next) => queue.push(Reverse((next.time, index))),
            None => report_loss(cursor, pairer, summary),
        }
        pairer.visitor.check()?;
    }
    while trace_events.next_time().is_some() {
        trace_events.handle_next(&cursors[..cpus], &mut tasks, pairer, summary)?;
    }
    report_muted(&mut muted_functions, u64::MAX, pairer);
    // The buffers of a running tracer say what each task was doing only up to `complete_until`.
    let end = chunks.complete_until.unwrap_or(summary.end);
    tasks.end_all(&cursors[..cpus], end, pairer);
    if !reader.streams.is_empty() {
        summary.end = summary.end.max(end);
    }
    Ok(())
}

/// When the first call began, in a stream without entries. Under a threshold, or as a tree, a call
/// is recorded at its end, so the first can be anywhere. Damage is left for the main pass to
/// report.
fn earliest_completed_call(mut cursor: StreamCursor, chunks: &mut ChunkSource) -> u64 {
    let mut earliest = u64::MAX;
    while let Ok(Some(event)) = cursor.next(0, chunks) {
        let duration = match event.body {
            Body::Entry(_) | Body::Function(_) => break,
            Body::Return(_, outcome) => outcome.duration,
            Body::Sched(SchedRecord::Unreturned { duration, .. }) => Some(duration),
            Body::TreePart(part) if part.first == 0 => {
                Tree::new(cursor.payload()).root().map(|root| root.duration)
            }
            _ => None,
        };
        earliest = earliest.min(event.time.saturating_sub(duration.unwrap_or(0)));
    }
    earliest
}

/// Reports the functions that were muted before `time`, and returns when the next one was.
fn report_muted(
    unreported: &mut VecDeque<MutedFunction>,
    time: u64,
    pairer: &mut Pairer<impl Visitor>,
) -> u64 {
    let count = unreported.partition_point(|muting| muting.span.since_ns < time);
    for muting in unreported.drain(..count) {
        let time = muting.span.since_ns.max(pairer.selection.start);
        pairer.visitor.muted(time, &muting.to_string());
    }
    unreported
        .front()
        .map_or(u64::MAX, |next| next.span.since_ns)
}

fn report_loss(
    cursor: &mut StreamCursor,
    pairer: &mut Pairer<impl Visitor>,
    summary: &mut Summary,
) {
    announce_loss(cursor, pairer);
    count_loss(cursor, summary);
}

fn announce_loss(cursor: &StreamCursor, pairer: &mut Pairer<impl Visitor>) {
    if cursor.lost > 0 {
        let time = cursor.latest.max(pairer.selection.start);
        pairer.visitor.lost(cursor.cpu(), time, cursor.lost);
    }
}

fn count_loss(cursor: &mut StreamCursor, summary: &mut Summary) {
    summary.lost = summary.lost.saturating_add(mem::take(&mut cursor.lost));
}
