// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shadow stacks: the open calls of each task, for the tracers that write no event per call.
//!
//! A [`StackTracker`] keeps the stacks and their clocks, and tells a [`StackConsumer`] what happens
//! to them. The consumers are [`call_graph`](super::call_graph) and [`capture`](super::capture).
//!
//! # Layout
//!
//! A [`ShadowStack`] lives in one 2 KB chunk of the [`Pool`], from its outermost call's entry to
//! that call's return. The *task word*, which fgraph keeps for rftrace in each task, holds the
//! chunk's handle, tagged with the tracker's [`Generation`].
//!
//! ```text
//!  word 0                       34                       145                      256
//!      | header (see `Header`)    | call word of each frame | data word of each frame |
//! ```
//!
//! An interrupt never pushes onto the stack that it has stopped. Its first traced call starts a
//! stack of its own, which saves the task word in `outer`, and its last return puts that back. So
//! no two writers share a frame.
//!
//! # Example
//!
//! A task is in `vfs_read`, which has called `rw_verify_area`. A timer interrupt arrives, and calls
//! `tick_nohz_handler`:
//!
//! ```text
//!  task word --> chunk 0x300                     .--> chunk 0x100
//!                  irq_bits: hardirq             |      irq_bits: none
//!                  outer ------------------------'      outer: no stack
//!                  depth: 1                             depth: 2
//!                  frame 0: tick_nohz_handler           frame 0: vfs_read
//!                                                       frame 1: rw_verify_area
//! ```
//!
//! 1. `tick_nohz_handler` returns after 600 ns. The task word names 0x100 again, and 0x300 goes back
//!    to the pool. The consumer is told that `rw_verify_area` was interrupted for 600 ns.
//! 2. Had the interrupt stopped a callback that had locked 0x100, the 600 ns would stay *pending* in
//!    its header, and the consumer would be told of them at the task's next event.
//! 3. `rw_verify_area` returns, and `depth` becomes 1. `vfs_read` returns, and 0x100 is freed.
//!
//! # Concurrency
//!
//! Every method runs with preemption off, on the task's CPU or with the task locked off its CPU by
//! `task_call_func`. So only interrupts and NMIs race with it. A callback *locks* a stack by setting
//! a bit in its `state`. Nobody waits for that lock: an interrupt that finds it set only adds to
//! words of the header, each atomically. One word, `woken`, is written from other CPUs.
//!
//! | File | Has |
//! |---|---|
//! | `layout`, `frame`, `pool` | The memory |
//! | `fast_path`, `outermost`, `slow_path`, `pairing` | Entries and returns |
//! | `clock` | A stack's clock, which leaves out the cost of tracing |
//! | `interrupts`, `nmi`, `entry_exit` | Time in interrupts, and on the way into and out of them |
//! | `sched` | Time off the CPU, and the stacks of dead tasks |
//! | `backfill` | Calls that began before the trace |

mod backfill;
mod clock;
mod entry_exit;
mod fast_path;
mod frame;
mod interrupts;
mod layout;
mod level;
mod nmi;
mod outermost;
mod pairing;
mod pool;
mod sched;
mod slow_path;
mod surroundings;
#[cfg(test)]
mod tests;
mod traits;

pub use frame::{FrameData, ShadowFrame};
pub use interrupts::Interruption;
pub use layout::ShadowStack;
pub use level::Level;
pub use pool::{Demand, Pool, CHUNK_WORDS};
pub use slow_path::{CallEntry, Position, Verdict};
pub use surroundings::Surroundings;
pub use traits::{Ending, ProbeContext, StackConsumer};

pub(crate) use clock::elapsed;

use crate::{
    probe::depth::Generation,
    util::local::{AtomicU32, Local64, LocalOps, StableSlice},
};
use core::sync::atomic::Ordering;

/// The shadow stacks of all tasks. A parameter called `word` is a task word.
pub struct StackTracker<W> {
    pool: Pool<W>,
    generation: Generation,
    /// The pid of the thread that grows the pool.
    worker: AtomicU32,
    /// When that thread last got a CPU.
    worker_since: Local64,
}

/// A [`StackTracker`] inside one callback, with that callback's context and consumer.
pub struct StackProbe<'a, W, C, K> {
    tracker: &'a StackTracker<W>,
    ctx: &'a C,
    consumer: &'a K,
}

impl<W: StableSlice> StackTracker<W> {
    /// No task word may carry `generation` yet.
    pub fn new(pool: Pool<W>, generation: Generation) -> Self {
        Self {
            pool,
            generation,
            worker: AtomicU32::new(u32::MAX),
            worker_since: Local64::new(0),
        }
    }

    /// Binds the tracker to the running callback.
    #[inline(always)]
    pub fn probe<'a, C, K>(&'a self, ctx: &'a C, consumer: &'a K) -> StackProbe<'a, W, C, K> {
        StackProbe {
            tracker: self,
            ctx,
            consumer,
        }
    }

    /// Names the thread that grows the pool, whose work is no part of the trace.
    pub fn set_worker(&self, pid: u32) {
        self.worker.store(pid, Ordering::Relaxed);
    }

    /// Whether `pid` is the thread that grows the pool.
    #[inline(always)]
    pub fn is_worker(&self, pid: u32) -> bool {
        self.worker.load(Ordering::Relaxed) == pid
    }

    /// The pool that the stacks live in.
    #[inline(always)]
    pub fn pool(&self) -> &Pool<W> {
        &self.pool
    }

    /// The stack that a value of a task word names. A stale or foreign value names none.
    #[inline(always)]
    fn stack(&self, value: u64) -> Option<ShadowStack<'_>> {
        let handle = self.generation.untag(value);
        Some(ShadowStack::new(handle as u32, self.pool.chunk(handle)?))
    }

    /// The task's innermost stack.
    #[inline(always)]
    fn current(&self, word: &Local64) -> Option<ShadowStack<'_>> {
        self.stack(word.local_read())
    }

    /// The task's innermost stack, unless this callback has interrupted one that has locked it.
    #[inline(always)]
    fn current_unlocked(&self, word: &Local64) -> Option<ShadowStack<'_>> {
        self.current(word).filter(|stack| !stack.is_locked())
    }

    /// The stack that `stack` has interrupted.
    #[inline(always)]
    fn outer(&self, stack: ShadowStack<'_>) -> Option<ShadowStack<'_>> {
        self.stack(stack.header().outer.local_read())
    }

    /// `first` and the stacks around it. Each link is read before its stack is yielded, so the
    /// caller may free that.
    #[inline(always)]
    fn outwards_from<'a>(
        &'a self,
        first: Option<ShadowStack<'a>>,
    ) -> impl Iterator<Item = ShadowStack<'a>> {
        core::iter::successors(first, |&stack| self.outer(stack)).take(Level::ALL.len())
    }
}

impl<'a, W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'a, W, C, K> {
    /// Gives the task a new innermost stack, empty and locked, unless the pool is empty.
    #[inline(always)]
    fn open(&self, word: &Local64, irq_bits: u64) -> Option<ShadowStack<'a>> {
        let (tracker, ctx) = (self.tracker, self.ctx);
        let outer = word.local_read();
        let outer_start = tracker.stack(outer).map(|outer| outer.unaccounted(ctx));
        let (handle, chunk) = tracker.pool.take(ctx.cpu()).or_else(|| {
            self.free_cached_stack();
            tracker.pool.take(ctx.cpu())
        })?;
        let stack = ShadowStack::new(handle, chunk);
        stack.init(outer, irq_bits, ctx.overruns());
        if let Some(start) = outer_start {
            stack.interrupt_fields().outer_start.local_set(start);
        }
        word.local_set(tracker.generation.tag(handle));
        let (header, time) = (stack.header(), stack.event_time(ctx));
        header.began.local_set(time);
        header.last_seen.local_set(time);
        // An interrupt before that reading has found no earlier event to measure from.
        header.running_before.local_set(time);
        self.consumer.begin(ctx, stack, time);
        Some(stack)
    }

    /// Ends the task's innermost stack at `time`. It is locked, and has no frames left.
    #[inline(always)]
    fn close(&self, word: &Local64, stack: ShadowStack<'_>, time: u64) {
        let outer = stack.header().outer.local_read();
        word.local_set(outer);
        let outer = self.tracker.stack(outer);
        match outer.filter(|outer| !outer.is_backfill_only()) {
            Some(outer) => self.charge_to_outer(stack, time, outer),
            None => self.free_with_pending(stack),
        }
    }

    /// Frees a stack that no task word names, and the finished stacks that are pending on it.
    #[inline(never)]
    fn free_with_pending(&self, stack: ShadowStack<'_>) {
        self.tracker.drain_pending(stack, |piece| {
            if let Some(calls) = piece.calls {
                self.free(calls);
            }
        });
        self.free(stack);
    }

    #[inline(always)]
    fn free(&self, stack: ShadowStack<'_>) {
        self.consumer.end(self.ctx, stack);
        self.tracker.pool.give(self.ctx.cpu(), stack.handle());
    }
}
