// SPDX-License-Identifier: GPL-2.0-only

//! Taking and freeing the snapshot, and copying buffers for readers that do not consume.

use super::{
    buffers::{Buffers, CpuIter, Cpus, Role},
    Instance,
};
use crate::storage::List;
use kernel::prelude::*;
use rftrace_core::{config::settings::Tracer, probe::ring::Stats};
use rftrace_ffi::{context::PreemptDisabled, cpu, rcu, sched};

/// Readers of what some buffers held at one moment, and their summed statistics.
pub(crate) struct FrozenTrace {
    pub(crate) iters: List<CpuIter>,
    pub(crate) stats: Stats,
    /// The tracer that wrote a snapshot's events. It need not be the current one.
    pub(crate) author: Option<Tracer>,
    /// When the buffers were last cleared before these events.
    pub(crate) cleared_at: u64,
}

impl Instance {
    /// What some buffers hold now.
    pub(crate) fn freeze(&self, role: Role, cpus: Cpus) -> Result<FrozenTrace> {
        let recorder = &*self.recorder;
        let freeze = |buffers: &mut Buffers| {
            let (iters, stats) = buffers.freeze(role, cpus, recorder)?;
            let is_kept = role == Role::Snapshot && stats.entries > 0;
            let author = recorder.snapshot_author().filter(|_| is_kept);
            Ok(FrozenTrace {
                iters,
                stats,
                author,
                cleared_at: recorder.cleared_at(role),
            })
        };
        if role == Role::Live {
            return self.buffers().between_snapshots(recorder, freeze);
        }
        cpu::with_read_lock(|cpus_lock| {
            self.buffers().between_snapshots(recorder, |buffers| {
                // Wait for the writers that loaded the old ring's pointer before the snapshot.
                rcu::wait_for_callbacks(cpus_lock);
                freeze(buffers)
            })
        })
    }

    /// Allocates or frees the spare buffers.
    pub(super) fn keep_snapshot(&self, keeps: bool) -> Result {
        cpu::with_read_lock(|cpus_lock| {
            self.buffers()
                .keep_snapshot(keeps, &self.recorder, cpus_lock)
        })
    }

    pub(crate) fn take_snapshot(&self) -> Result {
        let _control = self.control.lock();
        self.keep_snapshot(true)?;
        // While `buffers` is held, only a callback can have the snapshot lock, and not for long.
        let (_buffers, mut is_taken) = (self.buffers(), false);
        while !is_taken {
            sched::cond_resched()?;
            PreemptDisabled::run(|cpu| is_taken = self.recorder.try_snapshot(cpu, || true));
        }
        Ok(())
    }

    /// Empties the snapshot, and frees it unless a trigger or `capture_action` needs it.
    pub(crate) fn free_snapshot(&self) -> Result {
        let control = self.control.lock();
        self.keep_snapshot(control.plan.needs_snapshot)?;
        self.clear(Role::Snapshot, Cpus::ALL);
        Ok(())
    }
}
