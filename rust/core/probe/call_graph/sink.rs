// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a [`CallGraph`] does at each event of a shadow stack.

use super::{
    cell::{Account, Detail, Kind},
    overflow,
    shard::PerCpuTree,
    CallGraph, ACCOUNT, CHARGED, FLUSHED, FLUSHED_DEPTH, HOME, RUNNABLE_CHARGED, SLEEP_CHARGED,
};
use crate::{
    probe::shadow_stack::{Frame, Interruption, Level, ProbeContext, ShadowStack, StackConsumer},
    util::local::StableSlice,
};
use rftrace_format::{
    account::Sleep,
    record::{Call, FunctionId},
    sched::RunState,
    storage::Storage,
};

/// A search in the table is timed from its event's reading of the clock. Of the work in that time, so
/// many 1024ths of a call's cost are in the calibration already. These are from runs under `--icount`
/// for the fast path, and from counts of instructions for the slow one.
const CALIBRATED_IN_FAST_ENTRY: u64 = 12;
const CALIBRATED_IN_FAST_RETURN: u64 = 61;
const CALIBRATED_IN_SLOW_ENTRY: u64 = 55;
const CALIBRATED_IN_SLOW_RETURN: u64 = 90;

#[inline(always)]
fn account(strand: ShadowStack<'_>) -> Account {
    Account(strand.get(ACCOUNT))
}

#[inline(always)]
fn settle_in(strand: ShadowStack<'_>, account: Account) {
    strand.set(ACCOUNT, account.0);
    strand.set_idle();
}

/// Leaves the time up to `time` uncharged.
#[inline(always)]
fn skip_to(strand: ShadowStack<'_>, time: u64) {
    strand.set(CHARGED, time);
    strand.set(FLUSHED, time);
    strand.set(FLUSHED_DEPTH, strand.depth().into());
}

impl<S: Storage, W: StableSlice> CallGraph<S, W> {
    /// Charges an unfinished `sleep` as far as it has come, if its CPU `is_recording`. Any CPU may
    /// call this from [`StackTracker::visit`](crate::probe::shadow_stack::Follower::visit).
    pub fn charge_open_sleep(
        &self,
        strand: ShadowStack<'_>,
        sleep: Sleep,
        is_recording: impl Fn(u16) -> bool,
    ) {
        let shard = self.home_of(strand);
        Self::charge_sleep(
            shard.filter(|_| is_recording(strand.get(HOME) as u16)),
            strand,
            sleep,
        );
    }

    #[inline(always)]
    fn shard(&self, scene: &impl ProbeContext) -> Option<&PerCpuTree<W>> {
        self.shards.get(usize::from(scene.cpu()))
    }

    #[inline(always)]
    fn recording_shard(&self, scene: &impl ProbeContext) -> Option<&PerCpuTree<W>> {
        self.shard(scene).filter(|_| scene.is_recording())
    }

    #[inline(always)]
    fn home_of(&self, strand: ShadowStack<'_>) -> Option<&PerCpuTree<W>> {
        self.shards.get(strand.get(HOME) as usize)
    }

    /// Charges the innermost call's running time up to `time`. Returns the shard, unless nothing
    /// is recorded or that call began before the trace, and may have ended unseen.
    #[inline(always)]
    fn charge(
        &self,
        scene: &impl ProbeContext,
        strand: ShadowStack<'_>,
        time: u64,
    ) -> Option<&PerCpuTree<W>> {
        let shard = self.recording_shard(scene);
        let Some(shard) = shard.filter(|_| strand.depth() > strand.base()) else {
            skip_to(strand, time);
            return None;
        };
        shard.charge(account(strand), time.wrapping_sub(strand.get(CHARGED)));
        strand.set(CHARGED, time);
        Some(shard)
    }

    /// The same, before a time in which the task does not run.
    #[inline(never)]
    fn stop_running(&self, scene: &impl ProbeContext, strand: ShadowStack<'_>, time: u64) {
        let shard = self.charge(scene, strand, time);
        if let Some(shard) = shard.filter(|_| account(strand).is_overflow()) {
            overflow::flush(shard, strand, time);
        }
        skip_to(strand, time);
    }

    /// Charges what has not been charged of the present sleep, unless there is no `shard`.
    #[inline(never)]
    fn charge_sleep(shard: Option<&PerCpuTree<W>>, strand: ShadowStack<'_>, sleep: Sleep) {
        let news = |field, so_far: u64| {
            let news = so_far.saturating_sub(strand.get(field));
            strand.set(field, strand.get(field).wrapping_add(news));
            news
        };
        let total = news(SLEEP_CHARGED, sleep.total());
        let runnable = news(RUNNABLE_CHARGED, sleep.runnable).min(total);
        if let Some(shard) = shard {
            overflow::for_each_waiting(strand, |account| shard.add_sleep(account, total, runnable));
        }
    }

    /// Makes the cells that [`Self::charge_sleep`] needs, since only their own CPU can.
    #[inline(never)]
    fn prepare_sleep(shard: &PerCpuTree<W>, strand: ShadowStack<'_>) {
        overflow::for_each_waiting(strand, |it| shard.add_detail(it, Detail::Interrupted, 0));
    }

    /// Counts a call from the innermost one, and returns its account.
    #[inline(always)]
    fn child(
        shard: &PerCpuTree<W>,
        strand: ShadowStack<'_>,
        call: (FunctionId, Kind, u64),
        time: u64,
    ) -> Account {
        let parent = account(strand);
        let node = shard.child(parent, call.0, call.1, call.2);
        node.unwrap_or_else(|| overflow::enter((shard, strand), parent, call, time))
    }

    /// The rest of an entry whose node is not where the search begins.
    #[inline(always)]
    fn enter_new(shard: &PerCpuTree<W>, scene: &impl ProbeContext, strand: ShadowStack<'_>) {
        let time = strand.get(CHARGED);
        let call = strand
            .top()
            .map(|top| (top.call().function, Kind::Traced, 1));
        let child = call.map(|call| Self::child(shard, strand, call, time));
        strand.subtract_detour(scene, time, CALIBRATED_IN_FAST_ENTRY);
        settle_in(strand, child.unwrap_or(account(strand)));
    }

    /// The rest of a return that has overflowed, or whose histogram is not where the search begins.
    #[inline(always)]
    fn leave_new(shard: &PerCpuTree<W>, scene: &impl ProbeContext, strand: ShadowStack<'_>) {
        let (time, depth) = (strand.get(CHARGED), strand.depth());
        let (parent, start) = strand.frame(depth).map_or((0, 0), Frame::held);
        if account(strand).is_overflow() {
            overflow::leave(shard, strand, depth, time);
        }
        shard.add_duration(account(strand), time.wrapping_sub(start));
        strand.subtract_detour(scene, time, CALIBRATED_IN_FAST_RETURN);
        settle_in(strand, Account(parent.into()));
    }

    /// Finds a migrated task's open calls in its new CPU's tree.
    #[cold]
    #[inline(never)]
    fn move_home(shard: &PerCpuTree<W>, strand: ShadowStack<'_>, time: u64) {
        strand.set(ACCOUNT, Account::root(strand.level()).0);
        for depth in 0..strand.depth() {
            if let Some(frame) = strand.frame(depth).filter(|frame| !frame.is_muted()) {
                frame.hold_small(account(strand).small());
                let kind = match depth < strand.base() {
                    true => Kind::Backfilled,
                    false => Kind::Traced,
                };
                let child = Self::child(shard, strand, (frame.call().function, kind, 0), time);
                strand.set(ACCOUNT, child.0);
            }
        }
    }

    /// Gives durations to calls that will never return.
    #[cold]
    #[inline(never)]
    fn close_for_good(shard: &PerCpuTree<W>, strand: ShadowStack<'_>, time: u64) {
        let mut account = account(strand);
        let depths = (strand.base()..strand.depth()).rev();
        for frame in depths.filter_map(|depth| strand.frame(depth)) {
            if !frame.is_muted() {
                let (parent, start) = frame.held();
                shard.add_duration(account, time.wrapping_sub(start));
                account = Account(parent.into());
            }
        }
    }
}

impl<C: ProbeContext, S: Storage, W: StableSlice> StackConsumer<C> for CallGraph<S, W> {
    const ADOPTS_INTERRUPTS: bool = false;

    #[inline(always)]
    fn begin(&self, scene: &C, strand: ShadowStack<'_>, level: Level, time: u64) {
        strand.set(ACCOUNT, Account::root(level).0);
        strand.set(CHARGED, time);
        strand.set(HOME, scene.cpu().into());
    }

    #[inline(always)]
    fn enter(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        function: FunctionId,
        _: bool,
        time: u64,
    ) -> Option<(u32, u64)> {
        self.charge(scene, strand, time);
        let (shard, parent) = (self.shard(scene)?, account(strand));
        let child = shard.known_child(parent, 0, function).unwrap_or_else(|| {
            let child = Self::child(shard, strand, (function, Kind::Traced, 1), time);
            strand.subtract_detour(scene, time, CALIBRATED_IN_SLOW_ENTRY);
            child
        });
        strand.set(ACCOUNT, child.0);
        Some((parent.small(), time))
    }

    #[inline(always)]
    fn enter_quickly(&self, scene: &C, strand: ShadowStack<'_>, frame: Frame<'_>, call: Call) {
        frame.name(call, strand.get(ACCOUNT) as u32);
        let time = strand.quick_time(scene, scene.cost_outside());
        frame.hold_large(time);
        let own = time.wrapping_sub(strand.get(CHARGED));
        strand.set(CHARGED, time);
        let Some(shard) = self.home_of(strand) else {
            return;
        };
        match shard.known_child(account(strand), own, call.function) {
            Some(child) => settle_in(strand, child),
            None => scene.out_of_line(shard, strand, |scene, shard, strand| {
                Self::enter_new(shard, scene, strand)
            }),
        }
    }

    #[inline(always)]
    fn leave_quickly(&self, scene: &C, strand: ShadowStack<'_>, frame: Frame<'_>) {
        let time = strand.quick_time(scene, scene.cost_inside());
        let own = time.wrapping_sub(strand.get(CHARGED));
        strand.set(CHARGED, time);
        let (parent, start) = frame.held();
        let Some(shard) = self.home_of(strand) else {
            return;
        };
        match shard.end_known_call(account(strand), own, time.wrapping_sub(start)) {
            true => settle_in(strand, Account(parent.into())),
            false => scene.out_of_line(shard, strand, |scene, shard, strand| {
                Self::leave_new(shard, scene, strand)
            }),
        }
    }

    #[inline(always)]
    fn inherit(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        function: FunctionId,
        time: u64,
    ) -> (u32, u64) {
        let Some(shard) = self.shard(scene) else {
            return (account(strand).small(), time);
        };
        // A task that is off its CPU is backfilled from any other.
        self.come_home(scene, shard, strand, time);
        let parent = account(strand);
        let child = Self::child(shard, strand, (function, Kind::Backfilled, 0), time);
        strand.set(ACCOUNT, child.0);
        (parent.small(), time)
    }

    #[inline(always)]
    fn leave(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        frame: Frame<'_>,
        time: u64,
        returned: bool,
    ) {
        let (account, (parent, start)) = (account(strand), frame.held());
        if let Some(shard) = self.charge(scene, strand, time) {
            if account.is_overflow() {
                overflow::leave(shard, strand, strand.depth().wrapping_sub(1), time);
            }
            let duration = time.wrapping_sub(start);
            if returned && !shard.end_known_call(account, 0, duration) {
                shard.add_duration(account, duration);
                strand.subtract_detour(scene, time, CALIBRATED_IN_SLOW_RETURN);
            }
        }
        strand.set(ACCOUNT, parent.into());
    }

    #[inline(always)]
    fn end(&self, _: &C, _: ShadowStack<'_>) {}

    #[inline(always)]
    fn skip(&self, scene: &C, _: ShadowStack<'_>, calls: u64) {
        if let Some(shard) = self.recording_shard(scene) {
            shard.count_skipped(calls);
        }
    }

    #[inline(always)]
    fn miss(&self, scene: &C, level: Level, function: FunctionId, _: bool) {
        if let Some(shard) = self.shard(scene) {
            shard.count_unfollowed(level, function);
        }
    }

    #[inline(always)]
    fn miss_backfill(&self, scene: &C, _: FunctionId) {
        if let Some(shard) = self.shard(scene) {
            shard.count_unfollowed_task();
        }
    }

    #[inline(always)]
    fn pause(&self, scene: &C, strand: ShadowStack<'_>, time: u64, state: RunState) {
        let Some(shard) = self.shard(scene) else {
            return;
        };
        self.come_home(scene, shard, strand, time);
        self.stop_running(scene, strand, time);
        match state {
            RunState::Dead if scene.is_recording() => Self::close_for_good(shard, strand, time),
            _ => Self::prepare_sleep(shard, strand),
        }
    }

    #[inline(always)]
    fn resume(&self, scene: &C, strand: ShadowStack<'_>, time: u64, sleep: Sleep) {
        let Some(shard) = self.shard(scene) else {
            return;
        };
        if strand.level() != Level::Task {
            // An interrupt that has preempted its task. Its clock has stood still meanwhile.
            self.come_home(scene, shard, strand, strand.get(CHARGED));
            return;
        }
        self.come_home(scene, shard, strand, time);
        Self::prepare_sleep(shard, strand);
        skip_to(strand, time);
        Self::charge_sleep(self.recording_shard(scene), strand, sleep);
        strand.set(SLEEP_CHARGED, 0);
        strand.set(RUNNABLE_CHARGED, 0);
    }

    #[inline(always)]
    fn interrupt(&self, scene: &C, strand: ShadowStack<'_>, piece: Interruption<'_>, time: u64) {
        self.stop_running(scene, strand, time);
        skip_to(strand, time.wrapping_add(piece.duration));
        if let Some(shard) = self.recording_shard(scene) {
            overflow::for_each_waiting(strand, |account| {
                shard.add_interrupt(account, piece.duration, piece.source)
            });
        }
    }

    #[inline(never)]
    fn charge_tracing(&self, scene: &C, strand: ShadowStack<'_>, fractions: u64) {
        let shard = self.recording_shard(scene);
        if let Some(shard) = shard.filter(|_| strand.depth() > strand.base()) {
            if account(strand).is_overflow() {
                shard.add_detail(overflow::anchor(strand), Detail::OverflowTracing, fractions);
            }
            shard.add_detail(account(strand), Detail::Tracing, fractions);
        }
    }
}

impl<S: Storage, W: StableSlice> CallGraph<S, W> {
    /// Makes the running CPU's `shard` the one that a stack's accounts lie in.
    #[inline(always)]
    fn come_home(
        &self,
        scene: &impl ProbeContext,
        shard: &PerCpuTree<W>,
        strand: ShadowStack<'_>,
        time: u64,
    ) {
        if strand.get(HOME) != u64::from(scene.cpu()) {
            strand.set(HOME, scene.cpu().into());
            Self::move_home(shard, strand, time);
        }
    }
}
