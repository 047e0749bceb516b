// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Converting ticks to nanoseconds.

use rftrace_format::clock::{Timebase, Timestamp};

#[test]
fn ticks_convert_within_a_part_per_billion_after_a_year() {
    let (year, start) = (365 * 86_400_u64, 987_654_321_987);
    let timebase = Timebase::new(2_893_202.try_into().unwrap(), start, 5);
    assert_eq!(timebase.nanoseconds(Timestamp::ticks(start)), 5);
    let later = timebase.nanoseconds(Timestamp::ticks(start + year * 2_893_202_000));
    assert!(later.abs_diff(year * 1_000_000_000) <= year);
}
