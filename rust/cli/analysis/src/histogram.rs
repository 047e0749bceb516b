// SPDX-License-Identifier: MIT OR Apache-2.0

//! Percentiles of durations in bounded memory.

use rftrace_file::call_graph::Durations;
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

    pub(crate) fn durations(&self) -> Durations {
        let middle = |bucket: usize| {
            let shift = (bucket as u64 / STEPS).saturating_sub(1);
            ((bucket as u64 - shift * STEPS) << shift) + (1 << shift >> 1)
        };
        let mut buckets = Vec::with_capacity(self.counts.len());
        for (index, &count) in self.counts.iter().enumerate() {
            if count > 0 {
                buckets.push((middle(self.first + index), count.into()));
            }
        }
        for (&bucket, wraps) in &self.wraps {
            let place = buckets.partition_point(|&(other, _)| other < middle(bucket));
            buckets.insert(place, (middle(bucket), wraps << u16::BITS));
        }
        let range = (!self.counts.is_empty()).then_some((self.least, self.greatest));
        Durations { range, buckets }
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

/// How many durations there are.
pub(crate) fn count(durations: &Durations) -> u64 {
    (durations.buckets.iter()).fold(0, |sum, &(_, count)| sum.saturating_add(count))
}

/// Adds `more` to `sum`, whose buckets are then in no order.
pub(crate) fn merge(sum: &mut Durations, more: &Durations) {
    let ranges = sum.range.into_iter().chain(more.range);
    sum.range = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    sum.buckets.extend(&more.buckets);
}

/// For each of `percents`, the duration that so many do not exceed. The buckets must be sorted.
pub(crate) fn percentiles<const N: usize>(
    durations: &Durations,
    percents: [u8; N],
) -> [Option<u64>; N] {
    let count = count(durations);
    percents.map(|percent| {
        let (least, greatest) = durations.range?;
        let rank = (u128::from(count) * u128::from(percent)).div_ceil(100) as u64;
        let mut missing = rank;
        let &(middle, _) = durations.buckets.iter().find(|&&(_, count)| {
            missing = missing.saturating_sub(count);
            missing == 0
        })?;
        Some(match rank {
            _ if rank == count => greatest,
            1 => least,
            _ => middle.max(least).min(greatest),
        })
    })
}

#[test]
fn percentiles_are_within_two_percent() {
    for scale in [1, 1000, u64::MAX / 1000] {
        let mut histogram = Histogram::default();
        (0..1000).for_each(|index| histogram.add(((index * 7 + 500) % 1000 + 1) * scale));
        let durations = histogram.durations();
        assert_eq!(durations.range, Some((scale, 1000 * scale)));
        for percent in [1, 50, 90, 99] {
            let exact = u64::from(percent) * 10 * scale;
            assert!(
                percentiles(&durations, [percent])[0]
                    .unwrap()
                    .abs_diff(exact)
                    <= exact / 50
            );
        }
    }
    let mut many = Histogram::default();
    (0..200_000).for_each(|index| many.add([1, 2, 2, 3][index % 4]));
    assert_eq!(
        percentiles(&many.durations(), [25, 26, 75, 76]),
        [1, 2, 2, 3].map(Some)
    );
    let mut few = Histogram::default();
    assert_eq!(percentiles(&few.durations(), [50]), [None]);
    [1000, 9000].into_iter().for_each(|value| few.add(value));
    assert_eq!(
        percentiles(&few.durations(), [50, 90]),
        [Some(1000), Some(9000)]
    );
}
