// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`CpuReader`] turns the pages of one CPU of ftrace's instance into [`EventBatch`]es.

use crate::{
    raw_pages::RawPages,
    tracer_dir::{field, TracerDir},
    workers::FLUSH_INTERVAL,
};
use anyhow::{Context as _, Result};
use rftrace_events::{Context, Entry, Format, Page, Reference};
use rftrace_file::{EventChunk, PackedEvents};
use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    mem,
    sync::OnceLock,
    time::Instant,
};

/// The largest page that a kernel has.
const MAX_PAGE_BYTES: usize = 64 << 10;
/// After so many pages of one CPU, the others get their turn.
const PAGES_PER_TURN: usize = 32;
/// Reading can itself fire events, so a CPU's turn also ends with a page that is not this full.
const MIN_FULL_EVENTS_BYTES: usize = 2048;

/// What all readers need.
pub(super) struct Shared {
    pub(super) dir: TracerDir,
    pub(super) formats: BTreeMap<u16, Format>,
    pub(super) pipes: Vec<RawPages>,
    pub(super) own_threads: OnceLock<BTreeSet<u32>>,
}

/// Events, and what they refer to that no earlier batch of their CPU did.
#[derive(Default)]
pub(super) struct EventBatch {
    pub(super) chunks: Vec<PackedEvents>,
    pub(super) count: u64,
    pub(super) lost: u64,
    pub(super) symbols: Vec<u64>,
    pub(super) strings: Vec<u64>,
    pub(super) pids: Vec<u32>,
}

pub(super) struct CpuReader<'a> {
    shared: &'a Shared,
    pipe: &'a RawPages,
    chunk: EventChunk,
    batch: EventBatch,
    flushed_at: Instant,
    /// The time of the latest event, and how many have been reported as lost.
    latest: u64,
    lost: u64,
    references: HashSet<Reference>,
    pids: BTreeSet<u32>,
}

impl<'a> CpuReader<'a> {
    pub(super) fn new(shared: &'a Shared, index: usize) -> Self {
        Self {
            shared,
            pipe: &shared.pipes[index],
            chunk: EventChunk::default(),
            batch: EventBatch::default(),
            flushed_at: Instant::now(),
            latest: 0,
            lost: 0,
            references: HashSet::new(),
            pids: BTreeSet::new(),
        }
    }

    /// Reads some pages, and says whether more are waiting.
    pub(super) fn read(
        &mut self,
        is_draining: bool,
        send: impl FnOnce(EventBatch) -> Result<()>,
    ) -> Result<bool> {
        let (mut page, mut is_behind) = (vec![0; MAX_PAGE_BYTES], true);
        for _ in 0..PAGES_PER_TURN {
            let length = self.pipe.read_bytes(&mut page)?;
            is_behind = length > 0
                && (self.add_page(&page[..length])? >= MIN_FULL_EVENTS_BYTES || is_draining);
            if !is_behind {
                break;
            }
        }
        let is_drained = is_draining && !is_behind;
        // No page reports the events that found no room while another was being written.
        if is_drained && self.latest > 0 {
            self.add_loss(self.latest)?;
        }
        if is_drained || self.flushed_at.elapsed() > FLUSH_INTERVAL {
            self.flush()?;
        }
        // A new task is named at once, since it may soon be gone.
        if !self.batch.chunks.is_empty() || !self.batch.pids.is_empty() {
            send(mem::take(&mut self.batch))?;
        }
        Ok(is_behind)
    }

    /// Returns the size of the page's events.
    fn add_page(&mut self, bytes: &[u8]) -> Result<usize> {
        let (mut page, mut size) = (Page::new(bytes)?, 0);
        while let Some((time, entry)) = page.next_event()? {
            if mem::take(&mut page.follows_loss) {
                self.add_loss(time)?;
            }
            self.add_event(time, entry)?;
            (self.latest, size) = (time, size + entry.bytes().len());
        }
        Ok(size)
    }

    fn add_event(&mut self, time: u64, entry: Entry) -> Result<()> {
        // Without a format it is a stack, which an option of the top level has asked for.
        let Some(format) = self.shared.formats.get(&entry.id()) else {
            return Ok(());
        };
        let (pid, own_threads) = (entry.pid(), self.shared.own_threads.get());
        // The scheduler's events are about other tasks too.
        let is_own = own_threads.is_some_and(|threads| threads.contains(&pid));
        if is_own && entry.context() == Context::Task && format.group != "sched" {
            return Ok(());
        }
        for reference in format.references(entry) {
            match reference {
                _ if !self.references.insert(reference) => {}
                Reference::Symbol(address) => self.batch.symbols.push(address),
                Reference::String(address) => self.batch.strings.push(address),
            }
        }
        if self.pids.insert(pid) {
            self.batch.pids.push(pid);
        }
        self.chunk.push(time, entry.bytes());
        self.batch.count += 1;
        if self.chunk.is_full() {
            self.flush()?;
        }
        Ok(())
    }

    /// A full page has no room to say how many events were lost, so this asks `stats`.
    fn add_loss(&mut self, time: u64) -> Result<()> {
        let file = format!("per_cpu/cpu{}/stats", self.pipe.cpu);
        let stats = self.shared.dir.read(&file)?;
        let counts = ["overrun", "commit overrun", "dropped events"].map(|it| field(&stats, it));
        let lost: Option<u64> = counts.into_iter().sum();
        let lost = lost.context("ftrace's stats do not count the lost events")?;
        let new = lost.saturating_sub(mem::replace(&mut self.lost, lost));
        if new > 0 {
            self.chunk.lose(time, new);
            self.batch.lost += new;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.chunk.is_empty() {
            let packed = self.chunk.pack(self.pipe.cpu.into())?;
            self.batch.chunks.push(packed);
        }
        self.flushed_at = Instant::now();
        Ok(())
    }
}
