// SPDX-License-Identifier: MIT OR Apache-2.0

//! Durations, times and names as people read and write them.

use arrayvec::ArrayString;
use rftrace_format::account::is_approximate;
use std::{borrow::Cow, fmt};

const UNITS: [(&str, u64); 4] = [
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

/// Nanoseconds, shown in the largest unit that fits: `12.706 us`. It heeds a width.
#[derive(Clone, Copy, Debug)]
pub struct Duration(pub u64);

impl Duration {
    /// Timelines and trees show one for each call, so this spares them `fmt` and the allocator.
    fn pad(self, prefix: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut text, mut digits) = (ArrayString::<24>::new(), itoa::Buffer::new());
        text.push_str(prefix);
        let unit = UNITS.iter().find(|(_, size)| self.0 >= *size && *size > 1);
        match unit {
            Some((_, size)) => {
                let thousandths = digits.format(self.0 / (size / 1000));
                let (whole, fraction) = thousandths.split_at(thousandths.len() - 3);
                text.push_str(whole);
                text.push('.');
                text.push_str(fraction);
            }
            None => text.push_str(digits.format(self.0)),
        }
        text.push(' ');
        text.push_str(unit.map_or("ns", |(name, _)| name));
        f.pad(&text)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pad("", f)
    }
}

/// A duration, and the cost of tracing that has been taken out of it. It is shown with a leading `~`
/// if that was most of what was measured. It heeds a width.
#[derive(Clone, Copy, Debug)]
pub struct Corrected(pub u64, pub u64);

impl fmt::Display for Corrected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if is_approximate(self.0, self.1) {
            "~"
        } else {
            ""
        };
        Duration(self.0).pad(mark, f)
    }
}

/// Says how much of the cost of tracing has been taken out, if any has.
pub fn taken_out(tracing: u64) -> Option<String> {
    (tracing > 0).then(|| format!("{} of tracing taken out", Duration(tracing)))
}

/// A reading of the trace's clock, shown in seconds.
pub(crate) struct Time(pub(crate) u64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:6}.{:09}",
            self.0 / 1_000_000_000,
            self.0 % 1_000_000_000
        )
    }
}

/// Reads `5ms`, `1.5 s`, `20us` or `0` as nanoseconds.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    let text = text.trim().replace(['µ', 'μ'], "u");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let size = UNITS
        .iter()
        .find(|(name, _)| *name == unit)
        .map(|(_, size)| *size);
    let size = size.or((text == "0").then_some(1));
    size.and_then(|size| scaled(number.trim(), size))
        .ok_or_else(|| "expected a number and one of ns, us, ms and s, such as 5ms".into())
}

/// A decimal number of units that are `size` long, without the rounding of floating point.
pub(crate) fn scaled(number: &str, size: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_decimal = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    if !is_decimal(whole) || !is_decimal(fraction) {
        return None;
    }
    let (mut sum, mut step) = (whole.parse::<u64>().ok()?.checked_mul(size)?, size);
    for digit in fraction.bytes() {
        step /= 10;
        sum = sum.checked_add(u64::from(digit - b'0') * step)?;
    }
    Some(sum)
}

/// Whether `c` could steer a terminal, reorder a line or break XML.
pub(crate) fn is_unsafe(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` with escapes in place of the characters that are not safe to print.
pub fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |c: char| match c {
        _ if !is_unsafe(c) => c.to_string(),
        '\0'..='\x7f' => format!("\\x{:02x}", u32::from(c)),
        _ => c.escape_unicode().to_string(),
    };
    text.chars().map(escape).collect::<String>().into()
}

/// `1 call` or `2 calls`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `limit` of the names, as in `a, b and 2 more`.
pub fn listed(names: impl ExactSizeIterator<Item = impl AsRef<str>>, limit: usize) -> String {
    let more = names.len().saturating_sub(limit);
    let shown = Vec::from_iter(names.take(limit).map(|it| it.as_ref().to_owned())).join(", ");
    match more {
        0 => shown,
        _ => format!("{shown} and {more} more"),
    }
}

/// The name that a task has in its records, not yet escaped.
pub fn task_name(task: &rftrace_format::record::Task) -> String {
    let bytes = task.name_bytes();
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// What precedes a figure, if it may be too low.
pub(crate) fn lower_bound(is_partial: bool) -> &'static str {
    if is_partial {
        ">="
    } else {
        ""
    }
}

pub(crate) fn loss(cpu: Option<u32>, events: u64) -> String {
    let cpu = cpu.map_or(String::new(), |cpu| format!(" on CPU {cpu}"));
    format!("{} lost{cpu}", counted(events, "event"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_go_both_ways() {
        for (nanoseconds, text) in [
            (999, "999 ns"),
            (12_706, "12.706 us"),
            (5_000_000_000, "5.000 s"),
        ] {
            assert_eq!(Duration(nanoseconds).to_string(), text);
            assert_eq!(parse_duration(text), Ok(nanoseconds));
        }
        for bad in [
            "",
            "5",
            "ms",
            "-1ms",
            "+1ms",
            "1,5ms",
            "1.2.3s",
            "5 min",
            "99999999999999s",
        ] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
