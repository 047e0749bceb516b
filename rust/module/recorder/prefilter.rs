// SPDX-License-Identifier: GPL-2.0-only

//! The first test of a call under `set_ftrace_pid`. Most of a machine's calls then end here, so it
//! takes one load and no RCU section. What it lets pass goes on to the lists themselves.

use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use kernel::prelude::*;
use rftrace_core::util::local;
use rftrace_ffi::{context, memory::Bytes};

/// A counting filter over a pid's low 16 bits.
pub(crate) struct PidPrefilter {
    /// How many listed threads have each value: 64 at the most. While the prefilter is not enabled,
    /// every count is one higher, so that all tasks pass.
    counts: Bytes<{ 1 << u16::BITS }>,
    /// Only the holder of `control` uses this.
    is_enabled: AtomicBool,
}

impl PidPrefilter {
    /// One that is not enabled.
    pub(super) fn new() -> Result<Self> {
        let this = Self {
            counts: Bytes::zeroed()?,
            is_enabled: AtomicBool::new(false),
        };
        this.reset();
        Ok(this)
    }

    #[inline(always)]
    pub(crate) fn rules_out_running_task(&self) -> bool {
        self.count_of(context::current_pid())
            .is_some_and(|count| local::read_once_u8(count) == 0)
    }

    /// Notes that a thread has joined the list, or left it.
    pub(super) fn note(&self, pid: u32, has_joined: bool) {
        if let Some(count) = self.count_of(pid) {
            step(count, has_joined);
        }
    }

    pub(super) fn set_enabled(&self, is_enabled: bool) {
        if self.is_enabled.swap(is_enabled, Ordering::Relaxed) != is_enabled {
            self.counts
                .iter()
                .for_each(|count| step(count, !is_enabled));
        }
    }

    /// Forgets all threads. The prefilter must not be enabled.
    pub(crate) fn reset(&self) {
        self.counts
            .iter()
            .for_each(|count| count.store(1, Ordering::Relaxed));
    }

    #[inline(always)]
    fn count_of(&self, pid: u32) -> Option<&AtomicU8> {
        self.counts.get(usize::from(pid as u16))
    }
}

fn step(count: &AtomicU8, is_up: bool) {
    count.fetch_add(if is_up { 1 } else { u8::MAX }, Ordering::Release);
}
