// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Buckets for durations: seven to each power of two, so that a bucket's middle is within 7.2% of
//! all that it holds.

pub(crate) const BUCKETS: usize = 7;
pub(crate) const OCTAVES: usize = 64;

/// The counts of one power of two.
pub(crate) type Row = [u64; BUCKETS];

/// A duration's power of two, and its bucket there.
#[inline(always)]
pub(crate) fn bucket(duration: u64) -> (u32, usize) {
    let octave = (duration | 1).ilog2();
    let fraction = (duration.rotate_right(octave) >> 32) as u32;
    let bucket = u64::from(fraction).wrapping_mul(BUCKETS as u64) >> 32;
    (octave, bucket as usize)
}

/// The duration that `percent` of those in `rows`, a row for each octave, do not exceed.
pub(crate) fn percentile(rows: &[Row], percent: u64) -> u64 {
    let counts = || rows.iter().flatten().copied();
    let total = counts().fold(0, u64::saturating_add);
    let mut rank = total.saturating_mul(percent).div_ceil(100);
    let reaches_rank = |count: u64| {
        rank = rank.saturating_sub(count);
        rank == 0
    };
    let place = counts().position(reaches_rank).unwrap_or(0);
    middle((place / BUCKETS) as u32, (place % BUCKETS) as u64)
}

pub(crate) fn middle(octave: u32, bucket: u64) -> u64 {
    const HALVES: u64 = 2 * BUCKETS as u64;
    let halves = bucket.wrapping_mul(2).wrapping_add(HALVES + 1);
    let scaled = halves.saturating_mul(1 << octave.min(63));
    scaled.saturating_add(HALVES / 2) / HALVES
}
