// SPDX-License-Identifier: GPL-2.0-only

//! Growing the shadow stacks' pool and the call graph ahead of need, since callbacks cannot allocate.

use super::shadow_stacks::{chunks_per_cpu, words_per_tree};
use crate::tracers::{Consumer, ShadowStackTracer};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::settings::Config,
    probe::{
        call_graph::FUNCTION_WORDS,
        shadow_stack::{Demand, CHUNK_WORDS},
    },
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
    stacks: Arc<ShadowStackTracer>,
    config: Config,
}

impl Growth {
    /// Makes room for every thread to block at once, and starts the worker.
    pub(super) fn start(stacks: Arc<ShadowStackTracer>, config: &Config) -> Result<Self> {
        // Under `capture` a task has a tree besides its stack.
        let chunks_per_task = match stacks.consumer {
            Consumer::CallGraph(_) => 1,
            Consumer::Capture(_) => 2,
        };
        let job = Arc::new(
            Grower {
                stacks,
                config: *config,
            },
            GFP_KERNEL,
        )?;
        job.grow(tasks::count() * chunks_per_task);
        let worker = Worker::start(job.clone())?;
        worker.raise_priority();
        job.stacks.tracker.set_worker(worker.pid());
        Ok(Self {
            job,
            _worker: worker,
        })
    }

    /// Gives a CPU that is about to start its tree. Without that, its calls count by function.
    pub(super) fn prepare(&self, cpu: u32) -> Result {
        let Consumer::CallGraph(call_graph) = &self.job.stacks.consumer else {
            return Ok(());
        };
        let length = words_per_tree(&self.job.config);
        let tree = call_graph.trees().get(cpu as usize);
        let result = tree.and_then(|tree| tree.enlarge(|words| words.grow_to(length)));
        result.unwrap_or(Ok(()))
    }
}

impl Grower {
    /// What cannot be had now is tried again. Meanwhile the tracer counts what finds no room.
    fn grow(&self, expected: usize) {
        let pool = self.stacks.tracker.pool();
        // Whoever asks for less than the default wants to save memory, so that is also the limit.
        let grows = self.config.in_flight_size_kb >= Config::default().in_flight_size_kb;
        let base = chunks_per_cpu(&self.config) * cpu::online_count() as usize;
        let most = memory::total_bytes() / MEMORY_DIVISOR / (CHUNK_WORDS * 8);
        let demand = Demand {
            base,
            limit: if grows { most } else { base },
            expected,
        };
        let missing = demand.missing(pool.capacity(), pool.spare());
        if missing > 0 {
            let _ = pool.grow(|words| {
                words.grow_to((words.len() + missing * CHUNK_WORDS).min(u32::MAX as usize))
            });
        }
        if let Consumer::CallGraph(call_graph) = &self.stacks.consumer {
            let lacks_stacks = !grows || pool.is_low();
            for (cpu, tree) in (0..).zip(call_graph.trees()) {
                if tree.needs_functions(lacks_stacks) && cpu::is_online(cpu) {
                    let _ = tree.add_functions(|it| it.grow_to(it.len() + FUNCTION_WORDS));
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
