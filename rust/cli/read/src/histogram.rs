// SPDX-License-Identifier: MIT OR Apache-2.0

//! Percentiles of durations in bounded memory.

/// Each power of two has this many buckets, so a bucket's middle is within 1/64 of its values.
const STEPS: u64 = 32;

/// Counts for the buckets between the least value and the greatest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    first: usize,
    counts: Vec<u64>,
    least: u64,
    greatest: u64,
}

impl Histogram {
    #[inline(always)]
    pub(crate) fn add(&mut self, value: u64) {
        let shift = (value | STEPS).ilog2() - STEPS.ilog2();
        let bucket = (u64::from(shift) * STEPS + (value >> shift)) as usize;
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(count) => *count += 1,
            None => self.widen(bucket, value),
        }
        (self.least, self.greatest) = (self.least.min(value), self.greatest.max(value));
    }

    pub(crate) fn least(&self) -> Option<u64> {
        (!self.counts.is_empty()).then_some(self.least)
    }

    pub(crate) fn greatest(&self) -> Option<u64> {
        (!self.counts.is_empty()).then_some(self.greatest)
    }

    /// The value that `percent` of the values do not exceed.
    pub(crate) fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.counts.iter().sum::<u64>() * percent).div_ceil(100);
        let mut seen = 0;
        let index = self.counts.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        let bucket = (self.first + index) as u64;
        let shift = (bucket / STEPS).saturating_sub(1);
        let middle = ((bucket - shift * STEPS) << shift) + (1 << shift >> 1);
        Some(middle.clamp(self.least, self.greatest))
    }

    #[cold]
    fn widen(&mut self, bucket: usize, value: u64) {
        if self.counts.is_empty() {
            (self.first, self.least) = (bucket, value);
        }
        let below = self.first.saturating_sub(bucket);
        self.counts.splice(..0, std::iter::repeat_n(0, below));
        self.first -= below;
        self.counts
            .resize(self.counts.len().max(bucket - self.first + 1), 0);
        self.counts[bucket - self.first] += 1;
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
    assert_eq!(Histogram::default().percentile(50), None);
}
