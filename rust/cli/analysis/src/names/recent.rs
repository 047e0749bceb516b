// SPDX-License-Identifier: MIT OR Apache-2.0

//! A cache in front of [`Names::at`], which a report would otherwise spend much of its time in.

use super::{Named, Names};
use rftrace_file::Space;
use rftrace_format::{address::function_address, record::FunctionId};

const INDEX_BITS: u32 = 14;

/// A space, in a time in which no object comes or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Era {
    pub(crate) space: Space,
    number: u32,
}

/// Each id has one place, and moves to the neighbouring one when another takes that.
pub(super) struct Recent(Box<[(Era, Named); 1 << INDEX_BITS]>);

impl Default for Recent {
    fn default() -> Self {
        let era = Era {
            space: Space::KERNEL,
            number: 0,
        };
        let places = vec![(era, Named::NONE); 1 << INDEX_BITS];
        Self(places.try_into().expect("it has that length"))
    }
}

impl Recent {
    #[inline(always)]
    fn holds(&self, index: usize, era: Era, id: FunctionId) -> bool {
        let (of, named) = self.0[index];
        of == era && named.id == id.bits()
    }
}

impl Names {
    /// The era of `time`, and its last moment.
    pub(crate) fn era(&self, space: Space, time: u64) -> (Era, u64) {
        let next = self.changes.partition_point(|&change| change <= time);
        let last = self.changes.get(next).map_or(u64::MAX, |change| change - 1);
        let number = next as u32;
        (Era { space, number }, last)
    }

    /// What `id` stood for at `time`.
    pub(crate) fn of_id(&mut self, space: Space, id: FunctionId, time: u64) -> Named {
        self.in_era(self.era(space, time).0, id, time)
    }

    /// The same, for a `time` in `era`.
    #[inline(always)]
    pub(crate) fn in_era(&mut self, era: Era, id: FunctionId, time: u64) -> Named {
        let key = u64::from(id.bits().wrapping_add(era.space.0));
        let index = (key.wrapping_mul(0xf135_7aea_2e62_a9c5) >> (64 - INDEX_BITS)) as usize;
        if !self.recent.holds(index, era, id) {
            self.remember(index, era, id, time);
        }
        self.recent.0[index].1
    }

    #[inline(never)]
    fn remember(&mut self, index: usize, era: Era, id: FunctionId, time: u64) {
        self.recent.0.swap(index, index ^ 1);
        if self.recent.holds(index, era, id) {
            return;
        }
        let address = match era.space {
            Space::KERNEL => function_address(id),
            _ => id.bits().into(),
        };
        let (named, id) = (self.at(era.space, address, time), id.bits());
        self.recent.0[index] = (era, Named { id, ..named });
    }
}
