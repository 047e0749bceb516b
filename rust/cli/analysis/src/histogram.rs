// SPDX-License-Identifier: MIT OR Apache-2.0

//! Percentiles of durations in bounded memory.

use std::collections::BTreeMap;

/// Each power of two has this many buckets, so a bucket's middle is within 1/64 of its values.
const STEPS: u64 = 32;

/// Counts for the buckets between the least value and the greatest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    first: usize,
    /// 16 bits each, so that the histograms of thousands of functions fit in the CPU's cache.
    counts: Vec<u16>,
    /// How often a bucket's count has wrapped.
    wraps: BTreeMap<usize, u64>,
    least: u64,
    greatest: u64,
}

impl Histogram {
    #[inline(always)]
    pub(crate) fn add(&mut self, value: u64) {
        let shift = (value | STEPS).ilog2() - STEPS.ilog2();
        let bucket = (u64::from(shift) * STEPS + (value >> shift)) as usize;
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(count) if *count < u16::MAX => *count += 1,
            _ => self.add_slow(bucket, value),
        }
        if value < self.least {
            self.least = value;
        } else if value > self.greatest {
            self.greatest = value;
        }
    }

    pub(crate) fn least(&self) -> Option<u64> {
        (!self.counts.is_empty()).then_some(self.least)
    }

    pub(crate) fn greatest(&self) -> Option<u64> {
        (!self.counts.is_empty()).then_some(self.greatest)
    }

    /// The value that `percent` of the values do not exceed.
    pub(crate) fn percentile(&self, percent: u64) -> Option<u64> {
        let count = self.unwrapped_counts().sum::<u64>();
        let rank = (count * percent).div_ceil(100);
        if rank == count {
            return self.greatest();
        } else if rank == 1 {
            return self.least();
        }
        let mut seen = 0;
        let index = self.unwrapped_counts().position(|count| {
            seen += count;
            seen >= rank
        })?;
        let bucket = (self.first + index) as u64;
        let shift = (bucket / STEPS).saturating_sub(1);
        let middle = ((bucket - shift * STEPS) << shift) + (1 << shift >> 1);
        Some(middle.clamp(self.least, self.greatest))
    }

    fn unwrapped_counts(&self) -> impl Iterator<Item = u64> + '_ {
        let wraps = |bucket| {
            self.wraps
                .get(&bucket)
                .map_or(0, |wraps| wraps << u16::BITS)
        };
        let counts = (self.first..).zip(&self.counts);
        counts.map(move |(bucket, &count)| wraps(bucket) + u64::from(count))
    }

    /// Counts a value whose bucket is full, or not there yet.
    #[cold]
    fn add_slow(&mut self, bucket: usize, value: u64) {
        if self.counts.is_empty() {
            (self.first, self.least) = (bucket, value);
        }
        let below = self.first.saturating_sub(bucket);
        self.counts.splice(..0, std::iter::repeat_n(0, below));
        self.first -= below;
        self.counts
            .resize(self.counts.len().max(bucket - self.first + 1), 0);
        let count = &mut self.counts[bucket - self.first];
        *count = count.wrapping_add(1);
        if *count == 0 {
            *self.wraps.entry(bucket).or_default() += 1;
        }
    }
}

#[test]
fn percentiles_are_within_two_percent() {
    for scale in [1, 1000, u64::MAX / 1000] {
        let mut histogram = Histogram::default();
        (0..1000).for_each(|index| histogram.add(((index * 7 + 500) % 1000 + 1) * scale));
        assert_eq!(
            (histogram.least(), histogram.greatest()),
            (Some(scale), Some(1000 * scale))
        );
        for percent in [1, 50, 90, 99] {
            let exact = percent * 10 * scale;
            assert!(histogram.percentile(percent).unwrap().abs_diff(exact) <= exact / 50);
        }
    }
    let mut many = Histogram::default();
    (0..200_000).for_each(|index| many.add([1, 2, 2, 3][index % 4]));
    assert_eq!(
        [25, 26, 75, 76].map(|it| many.percentile(it).unwrap()),
        [1, 2, 2, 3]
    );

    let mut few = Histogram::default();
    assert_eq!(few.percentile(50), None);
    [1000, 9000].into_iter().for_each(|value| few.add(value));
    assert_eq!(
        [50, 90].map(|it| few.percentile(it)),
        [Some(1000), Some(9000)]
    );
}
