// SPDX-License-Identifier: GPL-2.0-only

//! `capture_running`: storing the trees of roots that have passed `slower_than` and not returned.
//!
//! Tasks that are off their CPUs are visited first, and then the running ones, by an interrupt. One
//! that leaves its CPU in between stores its own trees. Each root remembers the last *round* that has
//! stored it, so a request that stops early can go on where it was.

use super::Instance;
use crate::failure::Failure;
use core::sync::atomic::Ordering;
use rftrace_core::{
    config::{input::InputError, settings::Tracer},
    probe::capture,
};
use rftrace_ffi::{context, cpu};
use rftrace_format::sched::RunState;

/// How often a CPU is interrupted until its task is found outside a callback.
const ATTEMPTS: usize = 200;

/// One request fills no more than this share of the buffer, and one tree.
const BUFFER_SHARE: usize = 4;

/// Which open roots to store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenRoots {
    /// Those that have not been stored since the last request for all.
    New,
    All,
}

impl Instance {
    pub(crate) fn store_open_trees(&self, roots: OpenRoots) -> Result<(), Failure> {
        let control = self.control.lock();
        let (Some(registration), Tracer::Capture) =
            (control.graph_registration(), control.tracer())
        else {
            return Err(InputError::Invalid("the current tracer is not capture").into());
        };
        let (recorder, requests) = (&*self.recorder, &self.recorder.capture.requests);
        requests.has_more.store(false, Ordering::Relaxed);
        let Some(stacks) = registration.handler().stacks().filter(|_| recorder.is_on()) else {
            return Ok(());
        };
        let round = requests.begin(roots == OpenRoots::All);

        let (caller, mut stored, mut has_seen_running) = (context::current_pid(), 0, false);
        registration.for_each_task(|cpu, locked| {
            let budget = capture::cells_in_ring(recorder.rings.get(cpu).slots()) / BUFFER_SHARE;
            if locked.state() == RunState::Running {
                has_seen_running |= locked.task().pid() != caller
                    && recorder.selects(recorder.flags.get(), cpu, locked.task());
            } else if stored > budget {
                requests.has_more.store(true, Ordering::Relaxed);
            } else {
                recorder.visit_contention(cpu, locked);
                stored += stacks.store_open_trees(cpu, locked, round) as usize;
            }
        });
        for number in cpu::possible().filter(|_| has_seen_running) {
            // A CPU that is offline does not answer.
            (0..ATTEMPTS).any(|_| {
                let mut is_done = true;
                cpu::interrupt(number, |cpu| {
                    is_done = cpu.task().pid() == caller || stacks.store_running_trees(cpu, round);
                });
                is_done
            });
        }
        requests.end();
        Ok(())
    }
}
