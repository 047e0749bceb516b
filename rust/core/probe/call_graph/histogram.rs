// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Buckets for durations: seven to each power of two, so that a bucket's middle is within 7.2% of
//! all that it holds.

/// The buckets of one order, which fill a cell.
pub(crate) const BUCKETS: usize = 7;
pub(crate) const ORDERS: usize = 64;

/// A duration's order, which is the position of its highest bit, and its bucket in that order.
#[inline(always)]
pub(super) fn bucket(duration: u64) -> (u32, usize) {
    let order = (duration | 1).ilog2();
    let fraction = duration.rotate_right(order);
    let bucket = u128::from(fraction).wrapping_mul(BUCKETS as u128) >> u64::BITS;
    (order, bucket as usize)
}
