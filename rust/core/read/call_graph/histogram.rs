// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Percentiles, from the [histograms](crate::probe::call_graph::histogram) of durations.

use crate::probe::call_graph::histogram::BUCKETS;

/// The counts of one order.
pub(super) type Row = [u64; BUCKETS];

pub(super) fn add_counts(sum: &mut Row, counts: &Row) {
    for (sum, &count) in sum.iter_mut().zip(counts) {
        *sum = sum.wrapping_add(count);
    }
}

/// [`Figures::durations`](super::Figures::durations), from `rows`, which it empties.
pub(super) fn durations(min: u64, max: u64, rows: &mut [Row]) -> [u64; 4] {
    // A writer may be halfway, so a count can lie beyond the extremes.
    let used = rows.iter().rposition(|row| *row != Row::default());
    let rows = used
        .and_then(|last| rows.get_mut(..=last))
        .unwrap_or_default();
    let min = min.min(max);
    let percentile = |percent| percentile(rows, percent).max(min).min(max);
    let durations = [min, percentile(50), percentile(99), max];
    rows.fill(Row::default());
    durations
}

/// The duration that `percent` of those in `rows`, a row for each order, do not exceed.
fn percentile(rows: &[Row], percent: u64) -> u64 {
    let counts = || rows.iter().flatten().copied();
    let total = counts().fold(0, u64::saturating_add);
    let mut rank = total.saturating_mul(percent).div_ceil(100);
    let reaches_rank = |count: u64| {
        rank = rank.saturating_sub(count);
        rank == 0
    };
    let position = counts().position(reaches_rank).unwrap_or(0);
    middle((position / BUCKETS) as u32, (position % BUCKETS) as u64)
}

/// The duration in the middle of a bucket.
pub(super) fn middle(order: u32, bucket: u64) -> u64 {
    const HALVES: u64 = 2 * BUCKETS as u64;
    let halves = bucket.wrapping_mul(2).wrapping_add(HALVES + 1);
    let scaled = halves.saturating_mul(1 << order.min(63));
    scaled.saturating_add(HALVES / 2) / HALVES
}
