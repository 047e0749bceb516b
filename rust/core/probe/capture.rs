// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `capture` tracer, which records each root call's [`tree`] aside, and at the root's return
//! writes it to the ring or frees it.
//!
//! # Layout
//!
//! A tree is its calls in the order of their entries, each a [`Cell`] of four words. Waits and
//! interrupts get cells too. Each shadow stack keeps its cells in a `Chain` of the pool's chunks.
//! Its header points to the innermost open call's cell, and each frame to the caller's cell.
//!
//! # Example
//!
//! `path_mount` began at time 100. It has called `user_path_at`, and is now in `kern_path`, which
//! has slept once:
//!
//! ```text
//!  position  cell          depth  start  duration  value
//!     0      path_mount      0     100                    <-- frame 1
//!     1      user_path_at    1     110      20       0
//!     2      kern_path       1     140                    <-- current
//!     3      wait            2     150     900
//!                                                         <-- tail
//! ```
//!
//! 1. `kern_path` returns. Cell 2 gets its duration and its value, and frame 1 makes cell 0 current.
//! 2. `path_mount` returns. If [`CapturePolicy::wants`] it, the cells from 0 on go to the ring, one
//!    record for each chunk, followed by a summary.
//! 3. The stack has no frames left, and its chunks go back to the pool.
//!
//! A chain is touched only while its stack is locked, so nothing here races with an interrupt. An
//! interrupt builds a chain of its own, which is copied in later.
//!
//! | File | Has |
//! |---|---|
//! | `chain` | The memory |
//! | `fold` | Making room in a tree that has outgrown that |
//! | `interrupts` | Copying an interrupt's tree into the interrupted one |
//! | `min_duration` | Correcting durations from which too much was subtracted |
//! | `store` | Writing a tree to the ring |
//! | `values` | What fetch programs have recorded |
//! | `waits` | Adding a wait and its cause |

mod chain;
mod fold;
mod interrupts;
mod min_duration;
mod stats;
mod store;
mod values;
mod waits;

pub use stats::{CaptureStats, Counts};

use crate::{
    probe::shadow_stack::{
        elapsed, Ending, FrameData, Interruption, Level, Pool, ProbeContext, ShadowFrame,
        ShadowStack, StackConsumer, CHUNK_WORDS,
    },
    util::local::{fence, Local64, LocalOps, StableSlice},
};
use chain::{state, Chain, CHUNK_CELLS};
use core::sync::atomic::Ordering;
use fold::Effort;
use rftrace_format::{
    account::Sleep,
    fetch::Header,
    record::{Arguments, Call, FunctionId, ReturnAddress},
    sched::RunState,
    tree::{self, Cell, Part, CELL_WORDS, HAS_VALUE, MAX_CELLS},
    wait::WAKER_WORDS,
};
use store::{Root, LAST_CELLS};

/// A frame's [`FrameData`] is its own cell's position, which only a root needs, and its caller's cell's
/// index. A backfilled frame that has no cell has this position.
const NO_CELL: u32 = MAX_CELLS;

/// The most cells that can be numbered, with those that follow a tree's own.
pub const MAX_CELL_LIMIT: u32 = MAX_CELLS - LAST_CELLS;

/// How many cells a ring can hold at once. It has at least two `slots`.
#[inline(always)]
pub fn cells_in_ring(slots: usize) -> usize {
    let halves = slots.wrapping_mul(2).wrapping_sub(3);
    halves.wrapping_mul(CHUNK_CELLS as usize)
}

#[inline(always)]
fn cells_of_call(arguments: &Option<Arguments>) -> u32 {
    if arguments.is_some() {
        3
    } else {
        1
    }
}

/// The callback's side of `capture`: it decides which trees are kept, and writes them to the ring.
pub trait CapturePolicy: ProbeContext {
    /// The most cells that a tree may have, which is at most [`MAX_CELL_LIMIT`].
    fn cell_limit(&self) -> u32;

    /// Whether a call of the root `function` is wanted. One that is still running has no value.
    fn wants(&self, function: FunctionId, duration: u64, value: Option<u64>) -> bool;

    /// See [`Calibration::chunk_share`](crate::probe::overhead::Calibration).
    fn chunk_share(&self) -> u32;

    /// Stores part of a tree.
    fn store(&self, part: Part, cells: &[Local64]);

    /// The tree of a root that has returned has been stored.
    fn on_kept(&self);

    /// Whether roots may have values.
    fn has_programs(&self) -> bool;

    /// Hands `take` the value that [`Interpreter::refetch`](super::fetch::Interpreter::refetch) makes.
    fn refetch(&self, header: Header, words: [u64; 2], take: impl FnOnce(&[Local64]));

    /// While open trees are being collected, the round; see [`Capture::store_open`].
    fn collecting_round(&self) -> Option<u64>;

    /// The cell of the holder of the lock that the stack's task is waiting for, if it is.
    fn holder(&self) -> Option<Cell>;

    /// The cells of the waker of the stack's task, if it has been woken.
    fn waker(&self) -> Option<[u64; WAKER_WORDS]>;
}

/// The `capture` tracer's [`StackConsumer`].
pub struct Capture<'a, W> {
    /// The tracker's pool, which the trees share with the stacks.
    pub pool: &'a Pool<W>,
    /// The counts for `capture_stats`.
    pub stats: &'a CaptureStats<W>,
}

impl<C: CapturePolicy, W: StableSlice> StackConsumer<C> for Capture<'_, W> {
    const WANTS_INTERRUPT_CALLS: bool = true;

    #[inline(always)]
    fn with_copy(&self, work: impl FnOnce(&Self)) {
        work(&Self { ..*self })
    }

    #[inline(always)]
    fn begin(&self, ctx: &C, stack: ShadowStack<'_>, _time: u64) {
        state(stack).limit.local_set(ctx.cell_limit().into());
    }

    #[inline(always)]
    fn enter(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        function: FunctionId,
        is_root: bool,
        time: u64,
    ) -> Option<FrameData> {
        let (arguments, from) = (ctx.arguments(), ctx.return_address());
        let cells = cells_of_call(&arguments).wrapping_add(from.is_some().into());
        let is_nested = !is_root && stack.depth() > 0;
        let chain = self.chain(stack);
        // A root's own cost covers its first chunk. The call that takes another pays for all that fit there.
        let all_cells = cells.wrapping_add(values::cells_of(ctx.values()));
        if is_nested && !chain.has_room(all_cells) && chain.limit() != 0 {
            let cost = u64::from(ctx.chunk_share()).wrapping_mul(CHUNK_CELLS.into());
            stack.add_tracing(cost.checked_div(cells.into()).unwrap_or(0));
        }
        self.push_call(
            ctx,
            stack,
            function,
            (arguments, from, ctx.values()),
            is_root,
            time,
        )
    }

    #[inline(always)]
    fn backfill(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        function: FunctionId,
        time: u64,
    ) -> FrameData {
        let data = self.push_call(
            ctx,
            stack,
            function,
            (None, None, &[]),
            stack.depth() == 0,
            time,
        );
        data.unwrap_or(FrameData {
            small: NO_CELL,
            large: 0,
        })
    }

    #[inline(always)]
    fn has_room(&self, stack: ShadowStack<'_>) -> bool {
        let state = state(stack);
        state.tail.local_read() as usize % CHUNK_WORDS != 0
            && state.cells.local_read() < state.limit.local_read()
    }

    #[inline(always)]
    fn prepare(&self, ctx: &C, stack: ShadowStack<'_>) -> bool {
        self.begin(ctx, stack, 0);
        self.chain(stack).reserve(ctx.cpu(), 1)
    }

    #[inline(always)]
    fn restart(&self, ctx: &C, stack: ShadowStack<'_>, _: u16) {
        self.begin(ctx, stack, 0);
        state(stack).last_interrupt.local_set(0);
    }

    #[inline(always)]
    fn enter_fast<const IS_OUTERMOST: bool>(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        call: Call,
        depth: u32,
    ) {
        let state = state(stack);
        frame.set_call::<IS_OUTERMOST>(call, 0);
        let (caller, index, cells) = if IS_OUTERMOST {
            (0, self.chain(stack).first_index(), 0)
        } else {
            (
                state.current.local_read(),
                state.tail.local_read(),
                state.cells.local_read(),
            )
        };
        frame.set_large(caller);
        state.current.local_set(index);
        state.tail.local_set(index.wrapping_add(CELL_WORDS as u64));
        state.cells.local_set(cells.wrapping_add(1));
        if let Some(cell) = self.chain(stack).cell(index) {
            cell.head.local_set(tree::call_word(Call { depth, ..call }));
            cell.start
                .local_set(stack.fast_entry_time::<IS_OUTERMOST>(ctx));
        }
        stack.unlock();
    }

    #[inline(always)]
    fn leave_fast(&self, ctx: &C, stack: ShadowStack<'_>, frame: ShadowFrame<'_>) {
        let time = stack.fast_return_time::<false>(ctx);
        self.complete(stack, frame, time, ctx.return_value());
        stack.unlock();
    }

    #[inline(always)]
    fn leave_outermost(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        cpu: u16,
    ) -> Ending {
        let (time, value) = (stack.fast_return_time::<true>(ctx), ctx.return_value());
        let measured = self.complete(stack, frame, time, value);
        self.stats.count(cpu, |it| &it.calls);
        let chain = self.chain(stack);
        let duration = measured.max(stack.delays(ctx));
        if ctx.wants(frame.call().function, duration, value) {
            Ending::Unfinished
        } else if chain.has_one_chunk() {
            Ending::Reusable
        } else {
            Ending::Spent
        }
    }

    #[inline(always)]
    fn finish_outermost(&self, ctx: &C, stack: ShadowStack<'_>) {
        let index = self.chain(stack).first_index() as u32;
        self.keep(ctx, stack, Root { index, position: 0 });
    }

    #[inline(always)]
    fn leave(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        time: u64,
        returned: bool,
    ) {
        let index = state(stack).current.local_read() as u32;
        let position = frame.small();
        if position == NO_CELL {
            return;
        }
        let value = ctx.return_value().filter(|_| returned);
        let measured = self.complete(stack, frame, time, value);
        // The return of a backfilled call is never seen. Its duration may still be known to be long.
        let is_backfilled = !stack.has_hooked_frames();
        if !(frame.is_root() && (returned || is_backfilled) && ctx.is_recording()) {
            return;
        }
        let root = Root { index, position };
        let duration = self
            .chain(stack)
            .duration_of(ctx, root, measured, Sleep::default());
        let is_wanted = ctx.wants(frame.call().function, duration, value);
        if returned || is_wanted {
            self.stats.count(ctx.cpu(), |it| &it.calls);
        }
        if is_wanted {
            self.keep(ctx, stack, root);
        }
    }

    #[inline(always)]
    fn end(&self, ctx: &C, stack: ShadowStack<'_>) {
        self.chain(stack).truncate(ctx.cpu(), 0, 0);
    }

    #[inline(always)]
    fn count_skipped(&self, _: &C, stack: ShadowStack<'_>, calls: u64) {
        let current = Some(state(stack).current.local_read()).filter(|&index| index != 0);
        if let Some(cell) = current.and_then(|index| self.chain(stack).cell(index)) {
            cell.head
                .local_set(tree::with_omitted(cell.head.local_read(), calls));
        }
    }

    #[inline(always)]
    fn count_no_stack(&self, ctx: &C, _: Level, _: FunctionId, is_root: bool) {
        if is_root {
            self.stats.count(ctx.cpu(), |it| &it.no_room);
        }
    }

    #[inline(always)]
    fn count_no_backfill(&self, ctx: &C) {
        self.stats.count(ctx.cpu(), |it| &it.no_room);
    }

    #[inline(always)]
    fn switch_out(&self, ctx: &C, stack: ShadowStack<'_>, time: u64, state: RunState) {
        let chain = self.chain(stack);
        if ctx.has_programs() {
            chain.refetch_open(ctx);
        }
        // A collection visits sleeping tasks and running ones in turn, and could miss this one in both.
        if let Some(round) = ctx.collecting_round().filter(|_| state != RunState::Dead) {
            chain.store_open(ctx, round, time, None);
        }
        if state.is_blocked() && chain.should_shrink() {
            stack.as_tracing(ctx, || chain.fold(ctx.cpu(), Effort::Gentle));
        }
    }

    #[inline(always)]
    fn switch_in(&self, ctx: &C, stack: ShadowStack<'_>, time: u64, sleep: Sleep) {
        self.add_wait(ctx, stack, time, sleep);
    }

    #[inline(always)]
    fn interrupt(&self, ctx: &C, stack: ShadowStack<'_>, piece: Interruption<'_>, time: u64) {
        self.chain(stack).add_interrupt(ctx.cpu(), piece, time);
    }
}

impl<W: StableSlice> Capture<'_, W> {
    /// Stores the tree so far of each open root that is wanted by `time`, unless this `round`, which
    /// is not zero, has stored it before. `sleep` is the task's present one. Returns how many cells
    /// that took.
    #[inline(always)]
    pub fn store_open(
        &self,
        ctx: &impl CapturePolicy,
        stack: ShadowStack<'_>,
        round: u64,
        time: u64,
        sleep: Option<Sleep>,
    ) -> u32 {
        if ctx.has_programs() {
            self.chain(stack).refetch_open(ctx);
        }
        self.chain(stack).store_open(ctx, round, time, sleep)
    }

    /// Whether all the stack's open calls are backfilled. A running task may have left those unseen.
    #[inline(always)]
    pub fn is_backfill_only(&self, stack: ShadowStack<'_>) -> bool {
        !stack.has_hooked_frames()
    }

    #[inline(always)]
    fn chain<'a>(&'a self, stack: ShadowStack<'a>) -> Chain<'a, W> {
        Chain {
            pool: self.pool,
            stack,
        }
    }

    /// Appends a call's cells, and returns its frame's data.
    #[inline(always)]
    fn push_call(
        &self,
        ctx: &impl CapturePolicy,
        stack: ShadowStack<'_>,
        function: FunctionId,
        (arguments, from, values): (Option<Arguments>, Option<ReturnAddress>, &[Local64]),
        is_root: bool,
        time: u64,
    ) -> Option<FrameData> {
        let (chain, depth) = (self.chain(stack), stack.depth());
        let has_baseline = is_root && depth > 0;
        let cells = cells_of_call(&arguments)
            .wrapping_add(from.is_some().into())
            .wrapping_add(values::cells_of(values))
            .wrapping_add(has_baseline.into());
        if !(chain.has_room(cells) || self.make_room(ctx, stack, cells)) {
            self.mark_full(ctx, stack, is_root);
            return None;
        }
        let data = FrameData {
            small: chain.cells(),
            large: state(stack).current.local_read(),
        };
        let head = tree::call_word(Call { function, depth });
        let index = chain.push(Cell([head, time, 0, 0]));
        state(stack).current.local_set(index.into());
        if let Some(arguments) = arguments {
            let [a, b, c, d, second @ ..] = tree::argument_cells(arguments);
            chain.push(Cell([a, b, c, d]));
            chain.push(Cell(second));
        }
        if let Some(from) = from {
            chain.push(Cell::return_address(from));
        }
        if has_baseline {
            chain.push(chain.baseline());
        }
        if !values.is_empty() {
            // The calibration covers one cell.
            let (first, rest) = values.split_at(values.len().min(values::WORDS_PER_CELL));
            chain.push_values(first);
            if !rest.is_empty() {
                stack.as_tracing(ctx, || chain.push_values(rest));
            }
        }
        Some(data)
    }

    /// Reserves so many more cells, by taking a chunk or by folding.
    #[inline(never)]
    fn make_room(&self, ctx: &impl CapturePolicy, stack: ShadowStack<'_>, cells: u32) -> bool {
        let (chain, cpu) = (self.chain(stack), ctx.cpu());
        if chain.has_room(cells) || (!chain.should_shrink() && chain.reserve(cpu, cells)) {
            return true;
        }
        chain.limit() != 0 && stack.as_tracing(ctx, || chain.fold_for(cpu, cells))
    }

    /// Fills in the rest of the innermost call's cell. Returns its duration.
    #[inline(always)]
    fn complete(
        &self,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        time: u64,
        value: Option<u64>,
    ) -> u64 {
        let index = state(stack).current.local_read();
        state(stack).current.local_set(frame.large());
        let Some(cell) = self.chain(stack).cell(index) else {
            return 0;
        };
        let duration = elapsed(cell.start.local_read(), time);
        cell.duration.local_set(duration);
        cell.value.local_set(value.unwrap_or(0));
        if value.is_some() {
            cell.head.local_set(cell.head.local_read() | HAS_VALUE);
        }
        duration
    }

    /// Counts a call that has found no room even after folding, and ends the tree's growth.
    #[cold]
    #[inline(never)]
    fn mark_full(&self, ctx: &impl CapturePolicy, stack: ShadowStack<'_>, is_root: bool) {
        state(stack).limit.local_set(0);
        self.count_skipped(ctx, stack, 1);
        if is_root {
            self.stats.count(ctx.cpu(), |it| &it.no_room);
        }
    }

    /// Stores the tree of a root that has returned.
    #[cold]
    #[inline(never)]
    fn keep(&self, ctx: &impl CapturePolicy, stack: ShadowStack<'_>, root: Root) {
        let is_incomplete = stack.as_tracing(ctx, || {
            let chain = self.chain(stack);
            if ctx.has_programs() {
                chain.refetch(ctx, root.index, root.position);
            }
            chain.store(ctx, root, None)
        });
        // A tree that is counted can be read; pairs with the loads in `CaptureStats::counts`.
        fence(Ordering::Release);
        if is_incomplete {
            self.stats.count(ctx.cpu(), |it| &it.incomplete);
        }
        self.stats.count(ctx.cpu(), |it| &it.kept);
        ctx.on_kept();
    }
}
