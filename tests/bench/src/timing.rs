// SPDX-License-Identifier: MIT OR Apache-2.0

//! Times are nanoseconds of the monotonic clock, which under `--icount` are instructions.

use anyhow::Result;
use std::time::Instant;

pub const ROUNDS: u64 = 5;

pub fn nanoseconds(action: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    action()?;
    Ok(start.elapsed().as_nanos() as f64)
}

/// The median time of [`ROUNDS`] rounds.
pub fn median(round: impl Fn() -> Result<()>) -> Result<f64> {
    let times = (0..ROUNDS).map(|_| nanoseconds(&round));
    let mut times = times.collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

pub fn mean(rounds: u64, mut round: impl FnMut() -> Result<()>) -> Result<f64> {
    Ok(nanoseconds(|| (0..rounds).try_for_each(|_| round()))? / rounds as f64)
}
