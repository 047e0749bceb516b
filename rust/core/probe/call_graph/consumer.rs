// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a [`CallGraph`] does at each event of a shadow stack.

use super::{
    cell::{CellRef, Kind, Node},
    overflow::for_each_delayed,
    stack_state::{state, OpenCall},
    CallGraph, PerCpuTree,
};
use crate::{
    probe::shadow_stack::{
        Ending, FrameData, Interruption, Level, ProbeContext, ShadowFrame, ShadowStack,
        StackConsumer,
    },
    util::local::{Local64, LocalOps, StableSlice},
};
use rftrace_format::{
    account::Sleep,
    record::{Call, FunctionId},
    sched::RunState,
    storage::Storage,
};

// A search in a hash table is timed from its event's reading of the clock. Of the work in that time,
// so many instructions are in the calibration already. These are from runs under `--icount` for the
// fast path, and from counts for the slow one.
const CALIBRATED_IN_FAST_ENTRY: u64 = 6;
const CALIBRATED_IN_FAST_RETURN: u64 = 32;
const CALIBRATED_IN_SLOW_ENTRY: u64 = 28;
const CALIBRATED_IN_SLOW_RETURN: u64 = 47;

impl<C: ProbeContext, S: Storage, W: StableSlice> StackConsumer<C> for CallGraph<S, W> {
    const WANTS_INTERRUPT_CALLS: bool = false;

    #[inline(always)]
    fn begin(&self, ctx: &C, stack: ShadowStack<'_>, time: u64) {
        let state = state(stack);
        state.set_current(CellRef::root(stack.level()));
        state.charged_until.local_set(time);
        state.cpu.local_set(ctx.cpu().into());
    }

    #[inline(always)]
    fn end(&self, _: &C, _: ShadowStack<'_>) {}

    #[inline(always)]
    fn enter(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        function: FunctionId,
        _is_root: bool,
        time: u64,
    ) -> Option<FrameData> {
        self.charge_running(ctx, stack, time);
        let (tree, parent) = (self.this_cpu(ctx)?, state(stack).current());
        if let Some(node) = tree.enter_fast(parent, 0, function) {
            state(stack).set_current(node);
        } else {
            tree.descend(stack, function, Kind::Traced, 1, time);
            stack.subtract_since(ctx, time, CALIBRATED_IN_SLOW_ENTRY);
        }
        let start = time;
        Some(OpenCall { parent, start }.encode())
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
        let (cell, call) = (state(stack).current(), OpenCall::of(frame));
        if let Some(tree) = self.charge_running(ctx, stack, time) {
            if cell.is_overflow() {
                tree.leave_overflow(stack, stack.depth().wrapping_sub(1), time);
            }
            let duration = time.wrapping_sub(call.start);
            if returned && !tree.leave_fast(cell, 0, duration) {
                tree.add_duration(cell, duration);
                stack.subtract_since(ctx, time, CALIBRATED_IN_SLOW_RETURN);
            }
        }
        state(stack).set_current(call.parent);
    }

    #[inline(always)]
    fn restart(&self, _: &C, stack: ShadowStack<'_>, cpu: u16) {
        state(stack).set_current(CellRef::root(Level::Task));
        state(stack).cpu.local_set(cpu.into());
    }

    #[inline(always)]
    fn enter_fast<const IS_OUTERMOST: bool>(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        call: Call,
        _depth: u32,
    ) {
        let state = state(stack);
        let parent = state.current();
        frame.set_call::<IS_OUTERMOST>(call, parent.0 as u32);
        let time = stack.fast_entry_time::<IS_OUTERMOST>(ctx);
        frame.set_large(time);
        let since_last_event = state.take_self_time(time);
        let self_time = if IS_OUTERMOST { 0 } else { since_last_event };
        let Some(tree) = self.tree_of(stack) else {
            return;
        };
        if let Some(node) = tree.enter_fast(parent, self_time, call.function) {
            state.set_current(node);
            stack.unlock();
        } else {
            ctx.out_of_line(tree, stack, |ctx, tree, stack| {
                tree.finish_entry(ctx, stack)
            });
        }
    }

    #[inline(always)]
    fn leave_fast(&self, ctx: &C, stack: ShadowStack<'_>, frame: ShadowFrame<'_>) {
        match self.try_complete::<false>(ctx, stack, frame) {
            Ok(()) => stack.unlock(),
            Err(tree) => ctx.out_of_line(tree, stack, |ctx, tree, stack| {
                tree.finish_return(ctx, stack);
                stack.unlock();
            }),
        }
    }

    #[inline(always)]
    fn leave_outermost(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        _: u16,
    ) -> Ending {
        match self.try_complete::<true>(ctx, stack, frame) {
            Ok(()) => Ending::Reusable,
            Err(_) => Ending::Unfinished,
        }
    }

    #[inline(always)]
    fn finish_outermost(&self, ctx: &C, stack: ShadowStack<'_>) {
        if let Some(tree) = self.tree_of(stack) {
            tree.finish_return(ctx, stack);
        }
    }

    #[inline(always)]
    fn backfill(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        function: FunctionId,
        time: u64,
    ) -> FrameData {
        // A task that is off its CPU is backfilled from any other.
        let tree = self.move_to_this_cpu(ctx, stack, time);
        let (parent, start) = (state(stack).current(), time);
        if let Some(tree) = tree {
            tree.descend(stack, function, Kind::Backfilled, 0, time);
        }
        OpenCall { parent, start }.encode()
    }

    #[inline(always)]
    fn count_skipped(&self, ctx: &C, _: ShadowStack<'_>, calls: u64) {
        if let Some(tree) = self.recording_cpu(ctx) {
            tree.count(|it| &it.skipped, calls);
        }
    }

    #[inline(always)]
    fn count_no_stack(&self, ctx: &C, level: Level, function: FunctionId, _is_root: bool) {
        if let Some(tree) = self.this_cpu(ctx) {
            tree.count_no_stack(level, function);
        }
    }

    #[inline(always)]
    fn count_no_backfill(&self, ctx: &C) {
        if let Some(tree) = self.this_cpu(ctx) {
            tree.count(|it| &it.no_backfill, 1);
        }
    }

    #[inline(always)]
    fn switch_out(&self, ctx: &C, stack: ShadowStack<'_>, time: u64, state: RunState) {
        let Some(tree) = self.move_to_this_cpu(ctx, stack, time) else {
            return;
        };
        self.stop_running(ctx, stack, time);
        match state {
            RunState::Dead if ctx.is_recording() => tree.end_open_calls(stack, time),
            _ => tree.prepare_sleep(stack),
        }
    }

    #[inline(always)]
    fn switch_in(&self, ctx: &C, stack: ShadowStack<'_>, time: u64, sleep: Sleep) {
        let state = state(stack);
        if stack.level() != Level::Task {
            // An interrupt that has preempted its task. Its clock has stood still meanwhile.
            self.move_to_this_cpu(ctx, stack, state.charged_until.local_read());
        } else if let Some(tree) = self.move_to_this_cpu(ctx, stack, time) {
            tree.prepare_sleep(stack);
            skip_to(stack, time);
            Self::charge_sleep(self.recording_cpu(ctx), stack, sleep);
            state.sleep_charged.local_set(0);
            state.runnable_charged.local_set(0);
        }
    }

    #[inline(always)]
    fn interrupt(&self, ctx: &C, stack: ShadowStack<'_>, piece: Interruption<'_>, time: u64) {
        self.stop_running(ctx, stack, time);
        skip_to(stack, time.wrapping_add(piece.duration));
        if let Some(tree) = self.recording_cpu(ctx) {
            for_each_delayed(stack, |cell| {
                tree.add_interrupt(cell, piece.duration, piece.source)
            });
        }
    }

    #[inline(never)]
    fn charge_tracing(&self, ctx: &C, stack: ShadowStack<'_>, cost: u64) {
        let (tree, state) = (self.recording_cpu(ctx), state(stack));
        let Some(tree) = tree.filter(|_| stack.has_hooked_frames()) else {
            return;
        };
        let last_node = state.current().is_overflow().then(|| state.last_node());
        if let Some(details) = last_node.and_then(|node| tree.details(node)) {
            details.overflow_tracing.local_add(cost);
        }
        if let Some(details) = tree.details(state.current()) {
            details.tracing.local_add(cost);
        }
    }
}

impl<S: Storage, W: StableSlice> CallGraph<S, W> {
    /// Charges an unfinished `sleep` as far as it has come, if its CPU `is_recording`. Any CPU may
    /// call this from [`StackProbe::visit`](crate::probe::shadow_stack::StackProbe::visit).
    pub fn charge_open_sleep(
        &self,
        stack: ShadowStack<'_>,
        sleep: Sleep,
        is_recording: impl Fn(u16) -> bool,
    ) {
        let cpu = state(stack).cpu.local_read() as u16;
        let tree = self.tree_of(stack).filter(|_| is_recording(cpu));
        Self::charge_sleep(tree, stack, sleep);
    }

    /// Counts a return on the fast path, or gives the tree in which that takes a search.
    #[inline(always)]
    fn try_complete<const IS_OUTERMOST: bool>(
        &self,
        ctx: &impl ProbeContext,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
    ) -> Result<(), &PerCpuTree<W>> {
        let (state, time) = (state(stack), stack.fast_return_time::<IS_OUTERMOST>(ctx));
        let self_time = state.take_self_time(time);
        let call = OpenCall::of(frame);
        let Some(tree) = self.tree_of(stack) else {
            return Ok(());
        };
        // The caller's cell is stored first, which frees a register.
        let cell = state.current();
        state.set_current(call.parent);
        if !tree.leave_fast(cell, self_time, time.wrapping_sub(call.start)) {
            state.set_current(cell);
            return Err(tree);
        }
        Ok(())
    }

    #[inline(always)]
    fn this_cpu(&self, ctx: &impl ProbeContext) -> Option<&PerCpuTree<W>> {
        self.trees.get(usize::from(ctx.cpu()))
    }

    #[inline(always)]
    fn recording_cpu(&self, ctx: &impl ProbeContext) -> Option<&PerCpuTree<W>> {
        self.this_cpu(ctx).filter(|_| ctx.is_recording())
    }

    /// The tree that the stack's cells lie in. While its task runs, that is this CPU's.
    #[inline(always)]
    fn tree_of(&self, stack: ShadowStack<'_>) -> Option<&PerCpuTree<W>> {
        self.trees.get(state(stack).cpu.local_read() as usize)
    }

    /// Makes the stack's cells lie in this CPU's tree, and returns that.
    #[inline(always)]
    fn move_to_this_cpu(
        &self,
        ctx: &impl ProbeContext,
        stack: ShadowStack<'_>,
        time: u64,
    ) -> Option<&PerCpuTree<W>> {
        let (tree, cpu) = (self.this_cpu(ctx)?, &state(stack).cpu);
        if cpu.local_read() != u64::from(ctx.cpu()) {
            cpu.local_set(ctx.cpu().into());
            tree.find_open_calls(stack, time);
        }
        Some(tree)
    }

    /// Charges the innermost call's self time up to `time`, and returns the tree. It does neither if
    /// nothing is recorded, or if that call is backfilled and may have ended unseen.
    #[inline(always)]
    fn charge_running(
        &self,
        ctx: &impl ProbeContext,
        stack: ShadowStack<'_>,
        time: u64,
    ) -> Option<&PerCpuTree<W>> {
        let (tree, state) = (self.recording_cpu(ctx), state(stack));
        let Some(tree) = tree.filter(|_| stack.has_hooked_frames()) else {
            skip_to(stack, time);
            return None;
        };
        tree.add_self_time(state.current(), state.take_self_time(time));
        Some(tree)
    }

    /// Charges all running time up to `time`, from which on the task sleeps or is interrupted.
    #[inline(never)]
    fn stop_running(&self, ctx: &impl ProbeContext, stack: ShadowStack<'_>, time: u64) {
        let tree = self.charge_running(ctx, stack, time);
        if let Some(tree) = tree.filter(|_| state(stack).current().is_overflow()) {
            tree.flush_overflow(stack, time);
        }
        skip_to(stack, time);
    }

    /// Charges what has not been charged of the present sleep, or without a `tree` discards it.
    #[inline(never)]
    fn charge_sleep(tree: Option<&PerCpuTree<W>>, stack: ShadowStack<'_>, sleep: Sleep) {
        let take_new = |charged: &Local64, so_far: u64| {
            let new = so_far.saturating_sub(charged.local_read());
            charged.local_add(new);
            new
        };
        let total = take_new(&state(stack).sleep_charged, sleep.total());
        let runnable = take_new(&state(stack).runnable_charged, sleep.runnable).min(total);
        if let Some(tree) = tree {
            for_each_delayed(stack, |cell| tree.add_sleep(cell, total, runnable));
        }
    }
}

/// Leaves the time up to `time` uncharged.
#[inline(always)]
fn skip_to(stack: ShadowStack<'_>, time: u64) {
    let state = state(stack);
    state.charged_until.local_set(time);
    state.flushed_until.local_set(time);
    state.flushed_depth.local_set(stack.depth().into());
}

impl<W: StableSlice> PerCpuTree<W> {
    /// Counts so many `calls` of `function` from the stack's current cell, and makes theirs current.
    #[inline(always)]
    fn descend(
        &self,
        stack: ShadowStack<'_>,
        function: FunctionId,
        kind: Kind,
        calls: u64,
        time: u64,
    ) {
        let node = self.child(state(stack).current(), function, kind);
        let cell = node.unwrap_or_else(|| {
            self.enter_overflow(stack, calls, time);
            self.function(function, kind)
        });
        self.add(cell, |it: &Node| &it.calls, calls);
        state(stack).set_current(cell);
    }

    /// The rest of a fast entry whose node takes a search.
    #[inline(always)]
    fn finish_entry(&self, ctx: &impl ProbeContext, stack: ShadowStack<'_>) {
        let time = state(stack).charged_until.local_read();
        if let Some(top) = stack.top() {
            self.descend(stack, top.call().function, Kind::Traced, 1, time);
        }
        stack.subtract_since(ctx, time, CALIBRATED_IN_FAST_ENTRY);
        stack.unlock();
    }

    /// The rest of a fast return that has overflowed, or whose histogram row takes a search.
    #[inline(always)]
    fn finish_return(&self, ctx: &impl ProbeContext, stack: ShadowStack<'_>) {
        let (state, depth) = (state(stack), stack.depth());
        let time = state.charged_until.local_read();
        if let Some(call) = stack.frame(depth).map(OpenCall::of) {
            if state.current().is_overflow() {
                self.leave_overflow(stack, depth, time);
            }
            self.add_duration(state.current(), time.wrapping_sub(call.start));
            state.set_current(call.parent);
        }
        stack.subtract_since(ctx, time, CALIBRATED_IN_FAST_RETURN);
    }

    /// Claims the cells that a sleep will be charged to, since the CPU that charges it may be another.
    #[inline(never)]
    fn prepare_sleep(&self, stack: ShadowStack<'_>) {
        for_each_delayed(stack, |cell| _ = self.details(cell));
    }

    /// Looks up the open calls of a task that has migrated to this tree's CPU.
    #[cold]
    #[inline(never)]
    fn find_open_calls(&self, stack: ShadowStack<'_>, time: u64) {
        state(stack).set_current(CellRef::root(stack.level()));
        for depth in 0..stack.depth() {
            if let Some(frame) = stack.frame(depth).filter(|frame| !frame.is_notrace()) {
                frame.set_small(state(stack).current().0 as u32);
                let kind = if depth < stack.backfilled() {
                    Kind::Backfilled
                } else {
                    Kind::Traced
                };
                self.descend(stack, frame.call().function, kind, 0, time);
            }
        }
    }

    /// Gives durations to the calls of a task that dies at `time`.
    #[cold]
    #[inline(never)]
    fn end_open_calls(&self, stack: ShadowStack<'_>, time: u64) {
        let mut cell = state(stack).current();
        let depths = (stack.backfilled()..stack.depth()).rev();
        let frames = depths.filter_map(|depth| stack.frame(depth));
        for call in frames.filter(|it| !it.is_notrace()).map(OpenCall::of) {
            self.add_duration(cell, time.wrapping_sub(call.start));
            cell = call.parent;
        }
    }
}
