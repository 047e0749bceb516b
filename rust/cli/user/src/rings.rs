// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Rings`] empties the threads' rings, and frees those whose threads have gone.

use crate::{clock::Clock, output::Output, shared::SessionMemory};
use anyhow::Result;
use rftrace_file::{Note, Thread};
use rftrace_format::page::{Header, Page};
use rftrace_session::Ring;
use std::{fs, io, os::unix::fs::MetadataExt, sync::atomic::Ordering::*};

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

pub struct Rings<'a> {
    memory: &'a SessionMemory,
    clock: &'a Clock,
    /// For each ring, the serial number of the last writer whose thread has been noted.
    noted: Vec<u32>,
    pid_namespace: Option<u64>,
    /// Calls that a signal handler had made when its thread died inside the runtime.
    pub lost_calls: u64,
}

impl<'a> Rings<'a> {
    pub fn new(memory: &'a SessionMemory, clock: &'a Clock) -> Self {
        Self {
            memory,
            clock,
            noted: vec![0; memory.session().rings.len()],
            pid_namespace: fs::metadata("/proc/self/ns/pid").ok().map(|it| it.ino()),
            lost_calls: 0,
        }
    }

    pub fn drain(&mut self, output: &mut Output, reclaim: Reclaim) -> Result<()> {
        let session = self.memory.session();
        let count = session.ring_count.load(Acquire) as usize;
        let mut threads = Vec::new();
        for (index, ring) in session.rings.iter().enumerate().take(count) {
            let owner = ring.owner.load(Acquire);
            if owner == Ring::FREE || owner == Ring::CLAIMED {
                continue;
            }
            let serial = owner as u32;
            if std::mem::replace(&mut self.noted[index], serial) != serial {
                threads.push(Thread {
                    tid: ring.tid.load(Relaxed),
                    pid: ring.pid.load(Relaxed),
                    ..Thread::default()
                });
            }
            let has_left =
                owner & Ring::DONE != 0 || (reclaim == Reclaim::Dead && self.is_dead(ring));
            // The full pages may wrap around the ring's end. Later ones wait, so no ring starves.
            for _ in 0..2 {
                self.memory.take_pages(index, |pages| {
                    pages
                        .iter_mut()
                        .try_for_each(|page| self.set_timebase(page))?;
                    output.pages(serial, pages)
                })?;
            }
            if has_left || reclaim == Reclaim::All {
                let mut page = self.memory.copy_next_page(index);
                self.set_timebase(&mut page)?;
                output.last_page(serial, page)?;
                self.lost_calls += u64::from(ring.backlog.load(Relaxed));
            }
            if has_left {
                ring.owner.store(Ring::FREE, Release);
            }
        }
        if !threads.is_empty() {
            output.streams.note(&Note::Threads { threads })?;
        }
        Ok(())
    }

    fn is_dead(&self, ring: &Ring) -> bool {
        self.pid_namespace == Some(ring.pid_namespace.load(Relaxed))
            && has_exited(ring.pid.load(Relaxed), ring.tid.load(Relaxed))
    }

    fn set_timebase(&self, page: &mut Page) -> Result<()> {
        let timebase = self.clock.timebase();
        let header = Header::decode(page)?;
        Header { timebase, ..header }.write(page);
        Ok(())
    }
}

#[allow(unsafe_code)]
fn has_exited(pid: u32, tid: u32) -> bool {
    // SAFETY: the call takes no pointer, and signal 0 is not sent.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) };
    result != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}
