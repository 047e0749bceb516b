// SPDX-License-Identifier: MIT OR Apache-2.0

//! Times on the command line.

use anyhow::{ensure, Result};
use rftrace_analysis::show::parse_duration;
use std::time::Duration;

/// A number with its unit.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let nanoseconds = parse_duration(text).map_err(anyhow::Error::msg)?;
    Ok(Duration::from_nanos(nanoseconds))
}

/// A duration that is more than zero. As with `sleep`, a number alone is seconds, and there are minutes and hours.
pub(crate) fn period(text: &str) -> Result<Duration> {
    let with_unit = |unit: &str, seconds: u32| {
        let number = text.strip_suffix(unit)?;
        let is_number = number.ends_with(|c: char| c.is_ascii_digit());
        Some(duration(&format!("{number}s")).ok().filter(|_| is_number)? * seconds)
    };
    let period = with_unit("", 1)
        .or(with_unit("m", 60))
        .or(with_unit("h", 3600));
    let period = period.map_or_else(|| duration(text), Ok)?;
    ensure!(!period.is_zero(), "it must be more than zero");
    Ok(period)
}

#[test]
fn a_period_has_the_units_of_sleep_and_the_small_ones() {
    for (text, milliseconds) in [("2", 2000), ("1.5m", 90_000), ("1h", 3_600_000), ("5ms", 5)] {
        assert_eq!(period(text).unwrap(), Duration::from_millis(milliseconds));
    }
    for bad in ["0", "-1", "m", "5mm", "nan", "1d"] {
        assert!(period(bad).is_err(), "{bad}");
    }
}
