// SPDX-License-Identifier: MIT OR Apache-2.0

//! A cache in front of [`Names::at`], which a report would otherwise spend much of its time in.

use super::{FunctionRef, Names};
use rftrace_file::Space;
use rftrace_format::record::FunctionId;

const INDEX_BITS: u32 = 14;

/// A space, during a time in which no object is loaded or unloaded. Within an epoch each id has one
/// name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LoadEpoch {
    pub(crate) space: Space,
    number: u32,
}

/// A two-way cache. An id has one slot, and is moved to the neighbouring one when another id takes
/// that.
pub(super) struct IdCache(Box<[(LoadEpoch, FunctionRef); 1 << INDEX_BITS]>);

impl Default for IdCache {
    fn default() -> Self {
        let epoch = LoadEpoch {
            space: Space::KERNEL,
            number: 0,
        };
        let slots = vec![(epoch, FunctionRef::NONE); 1 << INDEX_BITS];
        Self(slots.try_into().expect("it has that length"))
    }
}

impl IdCache {
    #[inline(always)]
    fn holds(&self, index: usize, epoch: LoadEpoch, id: FunctionId) -> bool {
        let (of, func) = self.0[index];
        of == epoch && func.id == id.bits()
    }
}

impl Names {
    /// The epoch of `time`, and the last nanosecond of that epoch.
    pub(crate) fn epoch(&self, space: Space, time: u64) -> (LoadEpoch, u64) {
        let next = self.changes.partition_point(|&change| change <= time);
        let last = self.changes.get(next).map_or(u64::MAX, |change| change - 1);
        let number = next as u32;
        (LoadEpoch { space, number }, last)
    }

    /// What `id` stood for at `time`.
    pub(crate) fn of_id(&mut self, space: Space, id: FunctionId, time: u64) -> FunctionRef {
        self.in_epoch(self.epoch(space, time).0, id, time)
    }

    /// [`Self::of_id`], for a `time` that is known to be in `epoch`.
    #[inline(always)]
    pub(crate) fn in_epoch(&mut self, epoch: LoadEpoch, id: FunctionId, time: u64) -> FunctionRef {
        let key = u64::from(id.bits().wrapping_add(epoch.space.0));
        let index = (key.wrapping_mul(0xf135_7aea_2e62_a9c5) >> (64 - INDEX_BITS)) as usize;
        if !self.cache.holds(index, epoch, id) {
            self.fill_cache(index, epoch, id, time);
        }
        self.cache.0[index].1
    }

    #[inline(never)]
    fn fill_cache(&mut self, index: usize, epoch: LoadEpoch, id: FunctionId, time: u64) {
        self.cache.0.swap(index, index ^ 1);
        if self.cache.holds(index, epoch, id) {
            return;
        }
        let address = match epoch.space {
            Space::KERNEL => self.text_base.function_address(id),
            _ => id.bits().into(),
        };
        let (func, id) = (self.at(epoch.space, address, time), id.bits());
        self.cache.0[index] = (epoch, FunctionRef { id, ..func });
    }
}
