// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `call_graph` tracer: a calling-context tree for each CPU, in bounded memory.
//!
//! Each event charges the time since its strand's previous one to the innermost open call. So a node
//! holds only its own time, a total is a sum over a subtree, and the totals add up at any moment.
//! Readers [merge](crate::read::call_graph) the CPUs' trees.

pub(crate) mod cell;
pub(crate) mod histogram;
mod overflow;
mod shard;
mod sink;
mod table;

pub use shard::{PerCpuTree, FUNCTION_WORDS, MAX_TREE_WORDS, MIN_TREE_WORDS};

use crate::{
    probe::shadow_stack::Field,
    util::local::{Local64, LocalOps, StableSlice},
};
use cell::ERAS;
use core::ops::Range;
use rftrace_format::{address::function_address, storage::Storage};

/// The innermost call's account, when it was last charged, and in which CPU's tree it lies.
const ACCOUNT: Field = Field::First;
const CHARGED: Field = Field::Second;
const HOME: Field = Field::Third;
/// For calls that have overflowed: the node above them, and up to when their totals are counted.
const ANCHOR: Field = Field::Fourth;
const FLUSHED: Field = Field::Fifth;
/// How many of the open calls were open then. Times cannot tell, since subtracting can turn the clock back.
const FLUSHED_DEPTH: Field = Field::Eighth;
/// How much of the present sleep has been charged, and how much of that as runnable.
const SLEEP_CHARGED: Field = Field::Sixth;
const RUNNABLE_CHARGED: Field = Field::Seventh;

/// Every CPU's tree.
pub struct CallGraph<S: Storage, W: 'static> {
    shards: S::List<PerCpuTree<W>>,
    /// The number of eras so far, then for each a time at which its functions still had their names.
    pub(crate) eras: W,
}

impl<S: Storage, W: StableSlice> CallGraph<S, W> {
    /// The length of `eras`.
    pub const GENERATION_WORDS: usize = ERAS;

    /// `shards` has one for each CPU number, and `eras` is zeros.
    pub fn new(shards: S::List<PerCpuTree<W>>, eras: W) -> Self {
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
        self.eras.get(1).map(Local64::get)
    }

    /// The CPUs' trees, by their numbers.
    pub fn trees(&self) -> &[PerCpuTree<W>] {
        &self.shards
    }
}
