// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Rings`] empties the threads' rings, and frees those whose threads have gone.

use crate::{
    clock::Clock,
    namespaces,
    output::Output,
    shared::{self, SessionMemory},
    sleeps::Sleeps,
    switches::Switches,
};
use anyhow::Result;
use rftrace_analysis::show::task_name;
use rftrace_file::{Note, Thread};
use rftrace_format::{
    page::{Decoder, Header, Page},
    record::Task,
};
use rftrace_session::{Ring, FIRST_COROUTINE};
use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::atomic::Ordering::*,
};

/// A thread's switches from this long before it has a ring are of no use.
const UNCLAIMED_SWITCH_NS: u64 = 1_000_000_000;

/// Which rings to treat as ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reclaim {
    /// Only those that were handed back.
    Released,
    /// Also those whose threads died without handing them back. That takes a system call each.
    Dead,
    /// All of them, since the run is over.
    All,
}

/// A thread that has a ring.
struct Writer {
    ring: usize,
    ids: Thread,
    /// Whether its ids are the recorder's.
    is_local: bool,
    /// Whether a later ring has its id, as after an `exec`.
    is_replaced: bool,
    /// Its first record's time and task.
    first: Option<(u64, Task)>,
    sleeps: Sleeps,
}

pub struct Rings<'a> {
    memory: &'a SessionMemory,
    clock: &'a Clock,
    pub switches: Option<Switches>,
    /// For each ring, the serial number of the last writer that has been noted.
    noted: Vec<u32>,
    /// By serial number, which is the order in which they began.
    writers: BTreeMap<u32, Writer>,
    /// The latest serial number of each thread.
    serials: HashMap<u32, u32>,
    /// Calls that a signal handler had made when its thread died inside the runtime.
    pub lost_calls: u64,
}

impl<'a> Rings<'a> {
    pub fn new(memory: &'a SessionMemory, clock: &'a Clock, switches: Option<Switches>) -> Self {
        Self {
            memory,
            clock,
            switches,
            noted: Vec::new(),
            writers: BTreeMap::new(),
            serials: HashMap::new(),
            lost_calls: 0,
        }
    }

    pub fn drain(&mut self, output: &mut Output, reclaim: Reclaim) -> Result<()> {
        let mut threads = self.note_writers();
        let session = self.memory.session();
        // All of these were written before the switches are read, and so were the switches among them.
        let progress = Vec::from_iter(self.writers.values().map(|writer| {
            let ring = &session.rings[writer.ring];
            let has_left = ring.owner.load(Acquire) & Ring::DONE != 0
                || writer.is_replaced
                || (reclaim == Reclaim::Dead && writer.is_local && has_exited(&writer.ids));
            (has_left, ring.head.load(Acquire))
        }));
        let now = self.switches.as_mut().map(|switches| {
            let now = self.clock.ticks();
            switches.poll(self.clock);
            now
        });
        let (mut writers, mut first_free) = (std::mem::take(&mut self.writers), u32::MAX);
        let mut ended = Vec::new();
        for ((&serial, writer), (has_left, head)) in writers.iter_mut().zip(progress) {
            let ring = &session.rings[writer.ring];
            let is_last = has_left || reclaim == Reclaim::All;
            if !is_last && ring.tail.load(Relaxed) == head && reclaim != Reclaim::Dead {
                continue;
            }
            self.drain_one(serial, writer, head, now, output)?;
            if is_last {
                threads.extend(self.finish(serial, writer, has_left, output)?);
                ended.push(serial);
            }
            if has_left {
                ring.owner.store(Ring::FREE, Release);
                first_free = first_free.min(writer.ring as u32);
            }
        }
        session.free_ring_hint.fetch_min(first_free, Relaxed);
        for (serial, writer) in ended
            .iter()
            .filter_map(|serial| writers.remove_entry(serial))
        {
            if self.serials.get(&writer.ids.tid) == Some(&serial) {
                self.serials.remove(&writer.ids.tid);
            }
        }
        self.writers = writers;
        if reclaim == Reclaim::Dead {
            self.forget_unclaimed();
        }
        if !threads.is_empty() {
            output.streams.note(&Note::Threads { threads })?;
        }
        Ok(())
    }

    /// Answers the threads that need their ids translated, and gives those that have begun to write.
    fn note_writers(&mut self) -> Vec<Thread> {
        let session = self.memory.session();
        let count = (session.ring_count.load(Acquire) as usize).min(session.rings.len());
        self.noted.resize(count.max(self.noted.len()), 0);
        let own_namespace = session.pid_namespace.load(Relaxed);
        let mut new = Vec::new();
        for (index, ring) in session.rings[..count].iter().enumerate() {
            if ring.needs_ids.load(Acquire) != 0 {
                translate_ids(ring, own_namespace);
            }
            let serial = ring.owner.load(Acquire) as u32;
            if serial != 0 && std::mem::replace(&mut self.noted[index], serial) != serial {
                new.push((serial, index, ring));
            }
        }
        new.sort_unstable_by_key(|it| it.0);
        let note = |(serial, index, ring): (u32, usize, &Ring)| {
            let ids = Thread {
                tid: ring.tid.load(Relaxed),
                pid: ring.pid.load(Relaxed),
                name: String::new(),
            };
            let is_local = ring.pid_namespace.load(Relaxed) == own_namespace;
            let earlier = is_local
                .then(|| self.serials.insert(ids.tid, serial))
                .flatten();
            if let Some(earlier) = earlier.and_then(|it| self.writers.get_mut(&it)) {
                earlier.is_replaced = true;
            }
            let writer = Writer {
                ring: index,
                ids: ids.clone(),
                is_local,
                is_replaced: false,
                first: None,
                sleeps: Sleeps::default(),
            };
            self.writers.insert(serial, writer);
            ids
        };
        new.into_iter().map(note).collect()
    }

    /// Passes on the pages before `head`. The switches up to the ticks `now` have been read.
    fn drain_one(
        &mut self,
        serial: u32,
        writer: &mut Writer,
        head: u32,
        now: Option<u64>,
        output: &mut Output,
    ) -> Result<()> {
        let switches = self.switches.as_mut().filter(|_| writer.is_local);
        if let Some((switches, now)) = switches
            .and_then(|it| it.by_thread.get_mut(&writer.ids.tid))
            .zip(now)
        {
            let now = self.clock.timebase().of_ticks(now);
            if writer.is_replaced {
                // The later ones are its successor's.
                writer.sleeps.take(&mut switches.clone(), now);
            } else {
                writer.sleeps.take(switches, now);
            }
        }
        // The full pages may wrap around the ring's end.
        for _ in 0..2 {
            self.memory.take_pages(writer.ring, head, |pages| {
                pages
                    .iter_mut()
                    .try_for_each(|page| self.set_timebase(page))?;
                writer.note_first(&pages[0])?;
                writer
                    .sleeps
                    .insert(pages, |pages| output.pages(serial, pages))
            })?;
        }
        if writer.sleeps.is_crowded() {
            writer.sleeps.compact(&self.next_page(writer)?)?;
        }
        Ok(())
    }

    /// Ends a writer's stream. Gives the thread with its last name, if that is not its first.
    fn finish(
        &mut self,
        serial: u32,
        writer: &mut Writer,
        has_left: bool,
        output: &mut Output,
    ) -> Result<Option<Thread>> {
        let (mut page, ring) = (
            self.next_page(writer)?,
            &self.memory.session().rings[writer.ring],
        );
        writer.note_first(&page)?;
        let (mut decoder, mut last_task) = (Decoder::new(&page)?, None);
        output.events += decoder.header().first_event;
        output.lost += decoder.header().lost;
        while let Some(event) = decoder.next(&page)? {
            output.events += u64::from(event.body.is_event());
            last_task = Some(event.task)
                .filter(|it| it.pid < FIRST_COROUTINE)
                .or(last_task);
        }
        // The rest of the page is stale, from the ring's previous lap.
        page[decoder.offset()..].fill(0);
        self.lost_calls += u64::from(ring.backlog.load(Relaxed));
        let is_released = ring.owner.load(Relaxed) & Ring::DONE != 0;
        let lasts = !(is_released || writer.is_replaced);
        let end = lasts.then(|| if has_left { 0 } else { self.clock.now() });
        output.pages(
            serial,
            &std::mem::take(&mut writer.sleeps).finish(&page, end)?,
        )?;
        output.end(serial)?;

        let (began, first) = writer.first.unwrap_or_default();
        let given = self
            .switches
            .as_mut()
            .and_then(|it| it.names.remove(&writer.ids.tid));
        let given = given.filter(|it| it.0 > began).map(|it| it.1);
        let recorded = last_task
            .filter(|it| it.name != first.name)
            .map(|it| task_name(&it));
        let name = given.or(recorded).filter(|_| !writer.is_replaced);
        Ok(name.map(|name| Thread {
            name,
            ..writer.ids.clone()
        }))
    }

    /// Drops what perf has said of the threads that have no ring.
    fn forget_unclaimed(&mut self) {
        if let Some(switches) = &mut self.switches {
            let oldest = self.clock.now().saturating_sub(UNCLAIMED_SWITCH_NS);
            switches.by_thread.retain(|tid, all| {
                all.retain(|it| it.0 > oldest || self.serials.contains_key(tid));
                !all.is_empty()
            });
            (switches.names).retain(|tid, it| it.0 > oldest || self.serials.contains_key(tid));
        }
    }

    fn next_page(&self, writer: &Writer) -> Result<Page> {
        let mut page = self.memory.copy_next_page(writer.ring);
        self.set_timebase(&mut page)?;
        Ok(page)
    }

    fn set_timebase(&self, page: &mut Page) -> Result<()> {
        let timebase = self.clock.timebase();
        let header = Header::decode(page)?;
        Header { timebase, ..header }.write(page);
        Ok(())
    }
}

impl Writer {
    fn note_first(&mut self, page: &Page) -> Result<()> {
        if self.first.is_none() {
            self.first = Decoder::new(page)?.next(page)?.map(|it| (it.time, it.task));
        }
        Ok(())
    }
}

fn translate_ids(ring: &Ring, own_namespace: u64) {
    let (namespace, pid, tid) = (
        ring.pid_namespace.load(Relaxed),
        ring.pid.load(Relaxed),
        ring.tid.load(Relaxed),
    );
    if let Some((pid, tid)) = namespaces::translate(namespace, pid, tid) {
        ring.pid.store(pid, Relaxed);
        ring.tid.store(tid, Relaxed);
        ring.pid_namespace.store(own_namespace, Relaxed);
    }
    ring.needs_ids.store(0, Release);
    shared::wake(&ring.needs_ids);
}

#[allow(unsafe_code)]
fn has_exited(thread: &Thread) -> bool {
    // SAFETY: the call takes no pointer, and signal 0 is not sent.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, thread.pid, thread.tid, 0) };
    result != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}
