// SPDX-License-Identifier: MIT OR Apache-2.0

//! The account of a root's time in words, for a heading.

use super::name_of;
use crate::show::{taken_out, Corrected, Duration};
use rftrace_file::Symbol;
use rftrace_format::{
    address::TextBase,
    record::FunctionId,
    sched::Interrupt,
    tree::{Captured, Entry, Interrupted, Tree},
};
use std::cmp::Reverse;

/// How many places of blocking are named.
const MAX_PLACES: usize = 3;

/// Divides the root's duration, the greatest part first, and says how much tracing was taken out:
/// `6.900 ms blocked in jbd2_log_wait_commit, 600.000 us runnable, 41.000 us running; 9.000 us of
/// tracing taken out`. A tree without a summary has no account.
pub fn account<'a>(
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
    base: TextBase,
) -> Option<String> {
    let times = tree.summary()?.times;
    let mut parts = vec![
        (times.blocked, blocked(times.blocked, tree, symbol, base)),
        (
            times.runnable,
            format!("{} runnable", Duration(times.runnable)),
        ),
        (times.interrupted, interrupted(times.interrupted, tree)),
    ];
    parts.retain(|&(time, _)| time > 0);
    let running = Corrected(times.running, times.tracing);
    parts.push((times.running, format!("{running} running")));
    parts.sort_by_key(|&(time, _)| Reverse(time));
    let parts: Vec<_> = parts.into_iter().map(|(_, text)| text).collect();
    let tracing = taken_out(times.tracing).map(|text| format!("; {text}"));
    Some(parts.join(", ") + &tracing.unwrap_or_default())
}

/// A wait's place is the innermost call around it that is not one of the scheduler's own.
fn blocked<'a>(
    total: u64,
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
    base: TextBase,
) -> String {
    let (mut open, mut places) = (Vec::<Captured>::new(), Vec::new());
    for entry in tree.entries().filter(|entry| !entry.is_of_interrupt()) {
        open.truncate(open.partition_point(|call| call.depth < entry.depth()));
        match entry {
            Entry::Call(call) => open.push(call),
            Entry::Wait(wait) if wait.sleep.blocked > 0 => {
                let mut names = open
                    .iter()
                    .map(|it| name_of(it.function, symbol(it.function), base));
                if let Some(name) = names.rfind(|name| !is_schedulers(name)) {
                    *sum_for(&mut places, name) += u128::from(wait.sleep.blocked);
                }
            }
            _ => {}
        }
    }
    places.sort_by_key(|&(_, time)| Reverse(time));
    let (mut texts, mut rest) = (Vec::new(), total);
    let mut add = |time, place: &str| {
        let verb = if texts.is_empty() { " blocked" } else { "" };
        texts.push(format!("{}{verb}{place}", Duration(time)));
    };
    for (name, time) in places.iter().take(MAX_PLACES) {
        let time = (*time).min(rest.into()) as u64;
        add(time, &format!(" in {name}"));
        rest -= time;
    }
    if places.is_empty() {
        add(rest, "");
    } else if rest > 0 {
        // Folded waits may have been in the same places.
        add(rest, " in other waits");
    }
    texts.join(", ")
}

pub(super) fn is_schedulers(name: &str) -> bool {
    ["schedule", "__schedule", "io_schedule", "preempt_schedule"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
        && !name.starts_with("schedule_on_each_cpu")
}

/// Names the source that took most. An interrupt is not charged for those inside it.
fn interrupted(total: u64, tree: &Tree) -> String {
    let mut own_times = Vec::<(Option<Interrupt>, u64)>::new();
    // The depth of each interrupt around the current one, and its place in `own_times`.
    let mut open = Vec::<(u32, usize)>::new();
    for entry in tree.entries() {
        open.truncate(open.partition_point(|&(depth, _)| depth < entry.depth()));
        if let Entry::Interrupt(Interrupted {
            depth,
            duration,
            source,
            ..
        }) = entry
        {
            if let Some((_, outer)) = open.last().map(|&(_, index)| &mut own_times[index]) {
                *outer = outer.saturating_sub(duration);
            }
            open.push((depth, own_times.len()));
            own_times.push((source, duration));
        }
    }
    let mut sources = Vec::new();
    for (source, time) in own_times {
        if let Some(source) = source {
            *sum_for(&mut sources, source) += u128::from(time);
        }
    }
    let text = format!("{} interrupted", Duration(total));
    match sources.iter().max_by_key(|&&(_, time)| time) {
        None => text,
        Some((source, time)) if time * 10 >= u128::from(total) * 9 => format!("{text} by {source}"),
        Some((source, time)) if time * 2 >= total.into() => format!("{text} mostly by {source}"),
        Some((source, _)) => format!("{text} by {source} and others"),
    }
}

pub(super) fn sum_for<K: PartialEq>(sums: &mut Vec<(K, u128)>, key: K) -> &mut u128 {
    let index = sums.iter().position(|(known, _)| *known == key);
    let index = index.unwrap_or_else(|| {
        sums.push((key, 0));
        sums.len() - 1
    });
    &mut sums[index].1
}
