// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Sleeps`] puts a thread's time off the CPU among its records.
//!
//! ```text
//! the ring       entry f                      exit f   entry g
//! perf                    out    in  out  in
//! the file       entry f           sleep (the sum), exit f   entry g
//! ```
//!
//! Only a page that gets such a record is written anew. Time off the CPU while the runtime was at
//! work, as when it waits for the recorder, is left out: that is the cost of tracing.

use crate::{
    events::{self, for_each_event},
    switches::Switch,
};
use anyhow::Result;
use rftrace_file::{pages_of, PageBuilder};
use rftrace_format::{
    account::Sleep,
    page::{Decoder, Event, Page},
    record::{self, Body, Cause, Task},
};
use std::collections::VecDeque;

/// A thread that writes few records may switch often. Beyond this many spans, they are summed.
const MAX_SPANS: usize = 4096;
/// The latest are not, since the record of a time among them may be still to come.
const UNSUMMED_SPANS: usize = 64;

/// From a switch out to the next switch in, or the sum of several at one time among them.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: u64,
    end: u64,
    sleep: Sleep,
}

impl Span {
    fn new(start: u64, end: u64, switch: Switch) -> Self {
        let (time, is_blocked) = (end.saturating_sub(start), switch == Switch::Blocks);
        let (blocked, runnable) = if is_blocked { (time, 0) } else { (0, time) };
        Self {
            start,
            end,
            sleep: Sleep { blocked, runnable },
        }
    }

    /// Spans are placed by this, which the error between the two clocks does not move past a record.
    fn middle(&self) -> u64 {
        self.start + self.end.saturating_sub(self.start) / 2
    }
}

#[derive(Default)]
pub struct Sleeps {
    spans: VecDeque<Span>,
    /// The switch out that has had no switch in yet.
    off_cpu: Option<(u64, Switch)>,
    /// That of the latest record which has been looked at.
    task: Option<Task>,
    has_begun: bool,
}

impl Sleeps {
    /// Takes the thread's switches up to `until`, which no CPU can still add to.
    pub fn take(&mut self, switches: &mut Vec<(u64, Switch)>, until: u64) {
        switches.sort_unstable();
        for (time, switch) in switches.drain(..switches.partition_point(|it| it.0 <= until)) {
            match (switch, self.off_cpu.take()) {
                (Switch::Resumes, out) => self
                    .spans
                    .extend(out.map(|(start, kind)| Span::new(start, time, kind))),
                _ => self.off_cpu = Some((time, switch)),
            }
        }
    }

    /// Passes full pages on to `write`.
    pub fn insert(
        &mut self,
        pages: &[Page],
        mut write: impl FnMut(&[Page]) -> Result<()>,
    ) -> Result<()> {
        let mut unwritten = 0;
        for (index, page) in pages.iter().enumerate() {
            if !std::mem::replace(&mut self.has_begun, true) {
                self.sum_before(first_event(page)?);
            }
            let Some(next) = self.spans.front().map(Span::middle) else {
                self.task = None;
                break;
            };
            let following = pages.get(index + 1).map(first_event).transpose()?.flatten();
            if following.is_some_and(|it| it.time < next) {
                self.task = None;
            } else if let Some(rebuilt) = self.rebuild(page, None)? {
                write(&pages[unwritten..index])?;
                write(&rebuilt)?;
                unwritten = index + 1;
            }
        }
        write(&pages[unwritten..])
    }

    /// Passes the last page on, with the sleeps up to `end` if the thread was there until then.
    pub fn finish(mut self, page: &Page, end: Option<u64>) -> Result<Vec<Page>> {
        if !self.has_begun {
            self.sum_before(first_event(page)?);
        }
        let unfinished = self.off_cpu.zip(end);
        self.spans
            .extend(unfinished.map(|((start, kind), end)| Span::new(start, end, kind)));
        let last = self.spans.back().filter(|_| end.is_some()).map(|it| it.end);
        Ok(self.rebuild(page, last)?.unwrap_or_else(|| vec![*page]))
    }

    pub fn is_crowded(&self) -> bool {
        self.spans.len() > MAX_SPANS
    }

    /// Sums the spans between each two records of the page that is being written.
    pub fn compact(&mut self, page: &Page) -> Result<()> {
        let latest = self
            .spans
            .split_off(self.spans.len().saturating_sub(UNSUMMED_SPANS));
        let mut sums = VecDeque::new();
        let mut add = |sleeps: &mut Self, event| {
            let at = sleeps.spans.front().map_or(0, Span::middle);
            sums.extend(sleeps.sum_before(event).map(|sleep| Span {
                start: at,
                end: at,
                sleep,
            }));
        };
        for_each_event(page, |event, _| add(self, Some(event)))?;
        add(self, None);
        sums.extend(latest);
        self.spans = sums;
        Ok(())
    }

    /// Takes the spans before `event`, or all. `None` if they add up to nothing.
    fn sum_before(&mut self, event: Option<Event>) -> Option<Sleep> {
        let time = event.map_or(u64::MAX, |it| it.time);
        let work_began = match event.map(|it| it.body) {
            Some(Body::Overhead(duration, Cause::SlowPath)) => time.saturating_sub(duration),
            _ => u64::MAX,
        };
        let count = self.spans.partition_point(|span| span.middle() <= time);
        let sum =
            self.spans
                .drain(..count)
                .fold(Sleep::default(), |sum, Span { start, end, sleep }| {
                    let in_work = end.saturating_sub(start.max(work_began));
                    Sleep {
                        blocked: sum.blocked + sleep.blocked.saturating_sub(in_work),
                        runnable: sum.runnable + sleep.runnable.saturating_sub(in_work),
                    }
                });
        (sum.total() > 0).then_some(sum)
    }

    /// The page's records with their sleeps, and with the rest at the time `last`. `None` if there
    /// are no sleeps.
    fn rebuild(&mut self, page: &Page, last: Option<u64>) -> Result<Option<Vec<Page>>> {
        let (mut decoder, mut pages, mut has_sleeps) =
            (Decoder::new(page)?, PageBuilder::default(), false);
        pages.lose(decoder.header().lost);
        let mut latest = 0;
        while let Some(event) = decoder.next(page)? {
            // Until it shows up in a coroutine, the thread counts as where it was.
            let task = self.task.replace(event.task).unwrap_or(event.task);
            if let Some(sleep) = self.sum_before(Some(event)) {
                pages.push(event.time, task, &record::sleep(sleep));
                has_sleeps = true;
            }
            events::copy(&mut pages, event, decoder.record(page));
            latest = event.time;
        }
        if let Some(((time, task), sleep)) = last
            .zip(self.task)
            .and_then(|it| Some((it, self.sum_before(None)?)))
        {
            pages.push(time.max(latest), task, &record::sleep(sleep));
            has_sleeps = true;
        }
        Ok(has_sleeps.then(|| pages_of(&pages.take_all())))
    }
}

fn first_event(page: &Page) -> Result<Option<Event>> {
    Ok(Decoder::new(page)?.next(page)?)
}
