// SPDX-License-Identifier: GPL-2.0-only

//! Growing the shadow stacks' pool and the call graph ahead of need, since callbacks cannot allocate.

use super::following::WORDS_PER_KB;
use crate::tracers::{Following, Purpose};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::probe::{
    call_graph::FUNCTION_WORDS,
    shadow_stack::{Demand, CHUNK_WORDS},
};
use rftrace_ffi::{
    cpu, memory, tasks,
    worker::{Job, Worker},
};

/// In this time new threads take a small part of what the pool keeps spare.
const PERIOD_MS: u32 = 10;

/// The pool grows to at most this fraction of the machine's memory.
const MEMORY_DIVISOR: usize = 8;

/// Keeps a tracer's memory in step with its work. Dropping it stops that.
pub(super) struct Growth {
    job: Arc<Grower>,
    _worker: Worker<Grower>,
}

struct Grower {
    following: Arc<Following>,
}

impl Growth {
    /// Makes room for every thread to block at once, and starts the worker.
    pub(super) fn start(following: Arc<Following>) -> Result<Self> {
        // Under `capture` a task has a tree besides its stack.
        let chunks_per_task = match following.purpose {
            Purpose::CallGraph(_) => 1,
            Purpose::Capture(_) => 2,
        };
        let job = Arc::new(Grower { following }, GFP_KERNEL)?;
        job.grow(tasks::count() * chunks_per_task);
        let worker = Worker::start(job.clone())?;
        worker.raise_priority();
        job.following.tracker.set_worker(worker.pid());
        Ok(Self {
            job,
            _worker: worker,
        })
    }

    /// Gives a CPU that is about to start its tree. Without that, its calls count by function.
    pub(super) fn prepare(&self, cpu: u32) -> Result {
        let Purpose::CallGraph(profile) = &self.job.following.purpose else {
            return Ok(());
        };
        let length = self.job.following.sizes.call_graph_kb * WORDS_PER_KB;
        let shard = profile.trees().get(cpu as usize);
        let result = shard.and_then(|shard| shard.enlarge(|words| words.grow_to(length)));
        result.unwrap_or(Ok(()))
    }
}

impl Grower {
    /// What cannot be had now is tried again. Meanwhile the tracer counts what finds no room.
    fn grow(&self, expected: usize) {
        let (pool, sizes) = (self.following.tracker.pool(), self.following.sizes);
        let base = sizes.chunks_per_cpu() * cpu::online_count() as usize;
        let most = memory::total_bytes() / MEMORY_DIVISOR / (CHUNK_WORDS * 8);
        let demand = Demand {
            base,
            limit: if sizes.pool_grows() { most } else { base },
            expected,
        };
        let missing = demand.missing(pool.capacity(), pool.spare());
        if missing > 0 {
            let _ = pool.grow(|words| {
                words.grow_to((words.len() + missing * CHUNK_WORDS).min(u32::MAX as usize))
            });
        }
        if let Purpose::CallGraph(profile) = &self.following.purpose {
            let lacks_stacks = !sizes.pool_grows() || pool.is_low();
            for (cpu, shard) in (0..).zip(profile.trees()) {
                if shard.needs_functions(lacks_stacks) && cpu::is_online(cpu) {
                    let _ = shard.add_functions(|it| it.grow_to(it.len() + FUNCTION_WORDS));
                }
            }
        }
    }
}

impl Job for Grower {
    fn work(&self) -> u32 {
        self.grow(0);
        PERIOD_MS
    }
}
