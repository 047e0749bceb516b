// SPDX-License-Identifier: GPL-2.0-only

//! The first test of a call under `set_ftrace_pid`. Most of a machine's calls then end here, so it
//! takes one load and no RCU section. What it lets pass goes on to the lists themselves.

use core::sync::atomic::{AtomicU8, Ordering};
use kernel::prelude::*;
use rftrace_core::util::local;
use rftrace_ffi::{memory::Bytes, pinned};

/// For each value of a pid's low 16 bits, how many listed threads have it: 64 at the most. While the
/// sieve is open, it is one more.
pub(crate) struct Sieve(Bytes<{ 1 << u16::BITS }>);

impl Sieve {
    /// An open one.
    pub(super) fn new() -> Result<Self> {
        let this = Self(Bytes::zeroed()?);
        this.reset();
        Ok(this)
    }

    #[inline(always)]
    pub(crate) fn rules_out_running_task(&self) -> bool {
        self.count_of(pinned::current_pid())
            .is_some_and(|count| local::read_once_u8(count) == 0)
    }

    /// Notes that a thread has joined the list, or left it.
    pub(super) fn note(&self, pid: u32, has_joined: bool) {
        if let Some(count) = self.count_of(pid) {
            step(count, has_joined);
        }
    }

    /// Opens a closed one to all tasks, or closes an open one.
    pub(crate) fn turn(&self, opens: bool) {
        self.0.iter().for_each(|count| step(count, opens));
    }

    /// Opens it, and forgets all threads.
    pub(crate) fn reset(&self) {
        self.0
            .iter()
            .for_each(|count| count.store(1, Ordering::Relaxed));
    }

    #[inline(always)]
    fn count_of(&self, pid: u32) -> Option<&AtomicU8> {
        self.0.get(usize::from(pid as u16))
    }
}

fn step(count: &AtomicU8, is_up: bool) {
    count.fetch_add(if is_up { 1 } else { u8::MAX }, Ordering::Release);
}
