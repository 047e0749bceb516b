// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Calls that find the tree full.
//!
//! Such a call and all below it count twice. In the tree they go to the overflow of the nearest node,
//! the anchor, so that its totals still add up. In the shard's table of functions each goes to its
//! function, which has no children to sum, and so is given its total as the call goes along.

use super::{
    cell::{Account, Kind},
    shard::PerCpuTree,
    ACCOUNT, ANCHOR, FLUSHED, FLUSHED_DEPTH,
};
use crate::{probe::shadow_stack::ShadowStack, util::local::StableSlice};
use rftrace_format::record::FunctionId;

/// Counts `calls` of `function` from `parent` at `time`, and returns their account.
#[inline(never)]
pub(super) fn enter<W: StableSlice>(
    (shard, strand): (&PerCpuTree<W>, ShadowStack<'_>),
    parent: Account,
    (function, kind, calls): (FunctionId, Kind, u64),
    time: u64,
) -> Account {
    if parent.is_overflow() {
        shard.count_children(parent, calls);
    } else {
        strand.set(ANCHOR, parent.0);
        strand.set(FLUSHED, time);
        strand.set(FLUSHED_DEPTH, 0);
    }
    shard.fold(anchor(strand), calls, 0);
    shard.function(function, kind, calls)
}

/// Adds the running time of the call at `depth`, which ends at `time`, to the totals.
#[inline(never)]
pub(super) fn leave<W: StableSlice>(
    shard: &PerCpuTree<W>,
    strand: ShadowStack<'_>,
    depth: u32,
    time: u64,
) {
    let Some((parent, start)) = strand.frame(depth).map(|frame| frame.held()) else {
        return;
    };
    if !is_recursive(strand, depth) {
        let account = Account(strand.get(ACCOUNT));
        shard.add_running(
            account,
            time.wrapping_sub(counted_until(strand, depth, start)),
        );
    }
    strand.set(FLUSHED_DEPTH, strand.get(FLUSHED_DEPTH).min(depth.into()));
    if !Account(parent.into()).is_overflow() {
        shard.fold(anchor(strand), 0, time.wrapping_sub(strand.get(FLUSHED)));
    }
}

/// The same for all open calls, before the task stops running at `time`.
#[inline(never)]
pub(super) fn flush<W: StableSlice>(shard: &PerCpuTree<W>, strand: ShadowStack<'_>, time: u64) {
    for_each_open(strand, |account, counted| {
        shard.add_running(account, time.wrapping_sub(counted))
    });
    shard.fold(anchor(strand), 0, time.wrapping_sub(strand.get(FLUSHED)));
}

/// Has `charge` see each account that the innermost call's sleep or interruption goes to.
#[inline(always)]
pub(super) fn for_each_waiting(strand: ShadowStack<'_>, charge: impl Fn(Account)) {
    let account = Account(strand.get(ACCOUNT));
    if account.is_overflow() {
        charge(anchor(strand));
        for_each_open(strand, |account, _| charge(account));
    } else {
        charge(account);
    }
}

#[inline(always)]
pub(super) fn anchor(strand: ShadowStack<'_>) -> Account {
    Account(strand.get(ANCHOR))
}

/// Has `visit` see each function's outermost open call that has overflowed: its account, and up to
/// when its total is counted.
#[inline(always)]
fn for_each_open(strand: ShadowStack<'_>, visit: impl Fn(Account, u64)) {
    let mut account = Account(strand.get(ACCOUNT));
    for depth in (0..strand.depth()).rev() {
        let frame = strand.frame(depth).filter(|frame| !frame.is_muted());
        if let Some((parent, start)) = frame.filter(|_| account.is_overflow()).map(|it| it.held()) {
            if !is_recursive(strand, depth) {
                visit(account, counted_until(strand, depth, start));
            }
            account = Account(parent.into());
        }
    }
}

#[inline(always)]
fn is_recursive(strand: ShadowStack<'_>, depth: u32) -> bool {
    let function = |depth| strand.frame(depth).map(|frame| frame.call().function);
    // Calls from before the trace have rows of their own.
    let first = if depth < strand.base() {
        0
    } else {
        strand.base()
    };
    let own = function(depth);
    (first..depth).any(|outer| function(outer) == own)
}

#[inline(always)]
fn counted_until(strand: ShadowStack<'_>, depth: u32, start: u64) -> u64 {
    if u64::from(depth) < strand.get(FLUSHED_DEPTH) {
        strand.get(FLUSHED)
    } else {
        start
    }
}
