// SPDX-License-Identifier: GPL-2.0-only

//! The lines of a header that say how to take what follows. Each ends with an empty one.

use crate::{instance::Overhead, storage::Text};
use kernel::prelude::*;
use rftrace_core::probe::capture::Counts;
use rftrace_format::cost::FRACTION_BITS;

pub(super) fn notice(text: &mut Text, line: core::fmt::Arguments<'_>) -> Result {
    text.line(format_args!("# {line}\n#"))
}

pub(super) fn overhead(overhead: &Overhead, text: &mut Text) -> Result {
    let reason = match overhead {
        Overhead::NotSubtracted => return Ok(()),
        Overhead::Unknown => "nothing is subtracted; see error_log",
        Overhead::Subtracted(costs) => {
            let tenths = (costs.at(u64::MAX).call.whole() * 10) >> FRACTION_BITS;
            let (whole, tenth) = (tenths / 10, tenths % 10);
            return notice(
                text,
                format_args!("subtract-overhead: {whole}.{tenth} ns for each traced call"),
            );
        }
    };
    notice(text, format_args!("subtract-overhead: {reason}"))
}

pub(super) fn capture(counts: &Counts, has_conditions: bool, text: &mut Text) -> Result {
    if !has_conditions {
        notice(
            text,
            format_args!("capture_when is empty, so nothing is kept"),
        )?;
    }
    let Counts {
        calls,
        kept,
        incomplete,
        no_room,
    } = counts;
    notice(
        text,
        format_args!(
            "calls of roots: {calls}, kept: {kept}, incomplete: {incomplete}, no room: {no_room}"
        ),
    )
}
