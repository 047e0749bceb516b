// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `call_graph` tracer: a calling-context tree for each CPU, in fixed memory.
//!
//! Each event charges the time since its strand's previous one to the innermost open call. So a node
//! holds only its own time, a total is a sum over a subtree, and the totals add up at any moment.
//! Readers [merge](Graph) the CPUs' trees.

mod graph;
mod histogram;
mod shard;

pub use graph::{Figures, Graph, Label, Line, Losses};
pub use shard::{Shard, MAX_SHARD_WORDS, MIN_SHARD_WORDS};

use crate::{
    follow::{Field, Frame, Level, Scene, Sink, Strand},
    record::{Call, FunctionId},
    storage::Storage,
    table::function_address,
    word::{Access, Steady, Word},
};
use core::ops::Range;
use shard::{Account, ERAS};

/// The innermost call's [`Account`], when it was last charged, and in which CPU's tree it lies.
const ACCOUNT: Field = Field::First;
const CHARGED: Field = Field::Second;
const HOME: Field = Field::Third;
const LEVEL: Field = Field::Fourth;

/// Every CPU's tree.
pub struct Profile<S: Storage, W: 'static> {
    shards: S::List<Shard<W>>,
    /// The number of eras so far, then for each a time at which its functions still had their names.
    eras: W,
}

impl<S: Storage, W: Steady> Profile<S, W> {
    /// The length of `eras`.
    pub const ERA_WORDS: usize = ERAS;

    /// `shards` has one for each CPU number, and `eras` is zeros.
    pub fn new(shards: S::List<Shard<W>>, eras: W) -> Self {
        Self { shards, eras }
    }

    /// Notes that the code in `range` was last there at `time`. Its nodes keep their names, and
    /// whatever comes to that address next gets nodes of its own. Callers take turns.
    pub fn retire(&self, range: &Range<u64>, time: u64) {
        let Some(count) = self.eras.first() else {
            return;
        };
        let era = (count.get() as usize).saturating_add(1).min(ERAS - 1);
        // The last era takes all that is left, with a time that has no names.
        if let Some(word) = self.eras.get(era) {
            word.set(if era == ERAS - 1 { 0 } else { time });
        }
        let has_gone = |function| range.contains(&function_address(function));
        let retired = self
            .shards
            .iter()
            .filter(|shard| shard.retire(era, has_gone));
        if retired.count() > 0 {
            count.set(era as u64);
        }
    }

    /// The earliest time for which it needs the function table's names.
    pub fn oldest_name(&self) -> Option<u64> {
        self.eras.first().filter(|count| count.get() > 0)?;
        self.eras.get(1).map(Word::get)
    }

    #[inline(always)]
    fn shard(&self, scene: &impl Scene) -> Option<&Shard<W>> {
        self.shards.get(usize::from(scene.cpu()))
    }

    #[inline(always)]
    fn home_of(&self, strand: Strand<'_>) -> Option<&Shard<W>> {
        let cpu = strand.get(HOME) as usize;
        self.shards.get(cpu)
    }

    /// Charges the time up to `time`, and returns the account that it went to.
    #[inline(always)]
    fn charge(shard: &Shard<W>, scene: &impl Scene, strand: Strand<'_>, time: u64) -> Account {
        let account = Account(strand.get(ACCOUNT) as u32);
        let elapsed = time.wrapping_sub(strand.get(CHARGED));
        strand.set(CHARGED, time);
        if scene.is_recording() {
            shard.charge(account, elapsed);
        }
        account
    }

    #[inline(always)]
    fn settle_in(strand: Strand<'_>, account: Account) {
        strand.set(ACCOUNT, account.0.into());
        strand.set_idle();
    }

    #[inline(never)]
    fn enter_new(shard: &Shard<W>, strand: Strand<'_>) {
        let parent = Account(strand.get(ACCOUNT) as u32);
        let child = strand
            .top()
            .map(|top| shard.child(parent, top.call().function, 1));
        Self::settle_in(strand, child.unwrap_or(parent));
    }

    /// Finds a migrated task's open calls in its new CPU's tree.
    #[cold]
    #[inline(never)]
    fn move_home(shard: &Shard<W>, strand: Strand<'_>) {
        let level = Level::ALL.get(strand.get(LEVEL) as usize);
        let mut account = Account::root(level.copied().unwrap_or(Level::Task));
        for depth in 0..strand.depth() {
            if let Some(frame) = strand.frame(depth).filter(|frame| !frame.is_muted()) {
                frame.hold_small(account.0);
                account = match depth < strand.base() {
                    true => shard.earlier_child(account, frame.call().function),
                    false => shard.child(account, frame.call().function, 0),
                };
            }
        }
        strand.set(ACCOUNT, account.0.into());
    }

    /// Gives durations to calls that will never return.
    #[cold]
    #[inline(never)]
    fn close_for_good(shard: &Shard<W>, strand: Strand<'_>, time: u64) {
        let mut account = Account(strand.get(ACCOUNT) as u32);
        for frame in (strand.base()..strand.depth())
            .rev()
            .filter_map(|depth| strand.frame(depth))
        {
            if !frame.is_muted() {
                let (parent, start) = frame.held();
                shard.end_call(account, 0, time.wrapping_sub(start));
                account = Account(parent);
            }
        }
    }
}

impl<C: Scene, S: Storage, W: Steady> Sink<C> for Profile<S, W> {
    const EXCLUDES_INTERRUPTS: bool = true;

    #[inline(always)]
    fn begin(&self, scene: &C, strand: Strand<'_>, level: Level, time: u64) {
        strand.set(ACCOUNT, Account::root(level).0.into());
        strand.set(CHARGED, time);
        strand.set(HOME, scene.cpu().into());
        strand.set(LEVEL, level as u64);
    }

    #[inline(always)]
    fn enter(
        &self,
        scene: &C,
        strand: Strand<'_>,
        function: FunctionId,
        _: bool,
        time: u64,
    ) -> Option<(u32, u64)> {
        let shard = self.shard(scene)?;
        let parent = Self::charge(shard, scene, strand, time);
        strand.set(ACCOUNT, shard.child(parent, function, 1).0.into());
        Some((parent.0, time))
    }

    #[inline(always)]
    fn enter_quickly(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>, call: Call) {
        frame.name(call, strand.get(ACCOUNT) as u32);
        let time = strand.quick_time(scene, scene.cost_outside());
        frame.hold_large(time);
        let own = time.wrapping_sub(strand.get(CHARGED));
        strand.set(CHARGED, time);
        let Some(shard) = self.home_of(strand) else {
            return;
        };
        let parent = Account(strand.get(ACCOUNT) as u32);
        shard.charge(parent, own);
        match shard.known_child(parent, call.function) {
            Some(child) => Self::settle_in(strand, child),
            None => Self::enter_new(shard, strand),
        }
    }

    #[inline(always)]
    fn leave_quickly(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>) {
        let time = strand.quick_time(scene, scene.cost_inside());
        let own = time.wrapping_sub(strand.get(CHARGED));
        strand.set(CHARGED, time);
        let (account, (parent, start)) = (Account(strand.get(ACCOUNT) as u32), frame.held());
        let Some(shard) = self.home_of(strand) else {
            return;
        };
        Self::settle_in(strand, Account(parent));
        shard.end_call(account, own, time.wrapping_sub(start));
    }

    #[inline(always)]
    fn inherit(&self, scene: &C, strand: Strand<'_>, function: FunctionId) {
        if let Some(shard) = self.shard(scene) {
            let parent = Account(strand.get(ACCOUNT) as u32);
            strand.set(ACCOUNT, shard.earlier_child(parent, function).0.into());
        }
    }

    #[inline(always)]
    fn leave(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>, time: u64, returned: bool) {
        let Some(shard) = self.shard(scene) else {
            return;
        };
        let (account, (parent, start)) = (Self::charge(shard, scene, strand, time), frame.held());
        strand.set(ACCOUNT, parent.into());
        if returned && scene.is_recording() {
            shard.end_call(account, 0, time.wrapping_sub(start));
        }
    }

    #[inline(always)]
    fn end(&self, _: &C, _: Strand<'_>) {}

    #[inline(always)]
    fn skip(&self, scene: &C, _: Strand<'_>, calls: u64) {
        if let Some(shard) = self.shard(scene).filter(|_| scene.is_recording()) {
            shard.count_skipped(calls);
        }
    }

    #[inline(always)]
    fn miss(&self, scene: &C, level: Level) {
        if let Some(shard) = self.shard(scene) {
            shard.count_unfollowed(level);
        }
    }

    #[inline(always)]
    fn pause(&self, scene: &C, strand: Strand<'_>, time: u64, is_dead: bool) {
        if let Some(shard) = self.shard(scene) {
            Self::charge(shard, scene, strand, time);
            if is_dead && scene.is_recording() {
                Self::close_for_good(shard, strand, time);
            }
        }
    }

    #[inline(always)]
    fn resume(&self, scene: &C, strand: Strand<'_>, time: u64, slept: u64) {
        let Some(shard) = self.shard(scene) else {
            return;
        };
        if strand.get(HOME) != u64::from(scene.cpu()) {
            strand.set(HOME, scene.cpu().into());
            Self::move_home(shard, strand);
        }
        strand.set(CHARGED, time);
        if scene.is_recording() {
            shard.charge_sleep(Account(strand.get(ACCOUNT) as u32), slept);
        }
    }
}
