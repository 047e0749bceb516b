// SPDX-License-Identifier: MIT OR Apache-2.0

//! Times on the command line.

use anyhow::{ensure, Result};
use rftrace_read::show::parse_duration;
use std::time::Duration;

/// A number with its unit.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let nanoseconds = parse_duration(text).map_err(anyhow::Error::msg)?;
    Ok(Duration::from_nanos(nanoseconds))
}

/// How long to go on. As with `sleep`, a number alone is seconds, and there are minutes and hours.
pub(crate) fn period(text: &str) -> Result<Duration> {
    let in_seconds = |(unit, seconds)| {
        Some(
            duration(&format!(
                "{}s",
                text.strip_suffix(unit)
                    .filter(|number| number.ends_with(|c: char| c.is_ascii_digit()))?
            ))
            .ok()?
                * seconds,
        )
    };
    let period = [("", 1), ("m", 60), ("h", 3600)]
        .into_iter()
        .find_map(in_seconds);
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
