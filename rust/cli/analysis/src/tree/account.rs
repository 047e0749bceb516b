// SPDX-License-Identifier: MIT OR Apache-2.0

//! The account of a root's time in words, for a heading.

use super::{
    name_of,
    nodes::{children_of, nodes},
};
use crate::{
    delays::Delays,
    show::{taken_out, Corrected, Duration},
    waits::WaitCause,
};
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
/// A part is explained if it is at least the root's duration divided by this.
const LARGE_SHARE: u64 = 5;

/// The functions that take a sleeping lock, without leading underscores.
const LOCKING: [&str; 11] = [
    "mutex_lock",
    "ww_mutex_lock",
    "down_read",
    "down_write",
    "rwsem_down_",
    "rwbase_",
    "rt_mutex_",
    "rt_spin_lock",
    "rt_read_lock",
    "rt_write_lock",
    "rtlock_",
];

/// Divides the root's duration, the greatest part first, and says how much tracing was taken out:
/// `6.900 ms blocked in jbd2_log_wait_commit (woken by jbd2/vda-8-114), 600.000 us runnable, 41.000 us
/// running; 9.000 us of tracing taken out`. A tree without a summary has no account.
pub fn account<'a>(
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
    base: TextBase,
) -> Option<String> {
    let times = tree.summary()?.times;
    let large = times.total() / LARGE_SHARE;
    let mut parts = vec![
        (
            times.blocked,
            blocked(times.blocked, large, tree, symbol, base),
        ),
        (
            times.runnable,
            format!("{} runnable", Duration(times.runnable)),
        ),
        (times.interrupted, interrupted(times.interrupted, tree)),
    ];
    parts.retain(|&(time, _)| time > 0);
    let running = Corrected(times.running, times.tracing);
    let place = (times.running >= large)
        .then(|| running_place(times.running, tree))
        .flatten();
    let place = place.map(|(function, share)| {
        format!("{share} in {}", name_of(function, symbol(function), base))
    });
    parts.push((
        times.running,
        format!("{running} running{}", place.unwrap_or_default()),
    ));
    parts.sort_by_key(|&(time, _)| Reverse(time));
    let parts: Vec<_> = parts.into_iter().map(|(_, text)| text).collect();
    let tracing = taken_out(times.tracing).map(|text| format!("; {text}"));
    Some(parts.join(", ") + &tracing.unwrap_or_default())
}

/// A wait's place is the innermost call around it that is not one of the scheduler's own, or of the
/// lock's whose holder is known. A place with a `large` sum gets its holder, or else its waker.
fn blocked<'a>(
    total: u64,
    large: u64,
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
                let mut cause = WaitCause::with_symbols(tree.cause_of(&wait), symbol);
                // The tree has the waker's function.
                cause.waker.iter_mut().for_each(|it| it.function = None);
                let is_locks = |name: &str| cause.holder.is_some() && takes_lock(name);
                if let Some(name) = names.rfind(|name| !is_schedulers(name) && !is_locks(name)) {
                    sum_for::<_, Delays>(&mut places, name)
                        .add(&Delays::of_wait(wait.sleep, cause));
                }
            }
            _ => {}
        }
    }
    places.sort_by_key(|(_, waits)| Reverse(waits.sleep.blocked));
    let (mut texts, mut rest) = (Vec::new(), total);
    let mut add = |time, place: &str| {
        let verb = if texts.is_empty() { " blocked" } else { "" };
        texts.push(format!("{}{verb}{place}", Duration(time)));
    };
    for (name, waits) in places.iter().take(MAX_PLACES) {
        let time = waits.sleep.blocked.min(rest);
        let causes = waits.causes.as_deref().filter(|_| time >= large);
        match causes.and_then(|it| it.holders().or_else(|| it.wakers())) {
            Some(cause) => add(time, &format!(" in {name} ({cause})")),
            None => add(time, &format!(" in {name}")),
        }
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

fn takes_lock(name: &str) -> bool {
    let name = name.trim_start_matches('_');
    LOCKING.iter().any(|prefix| name.starts_with(prefix))
}

/// The innermost function below the root whose calls ran for over half of the `total`, and
/// ` mostly` unless that is nine tenths.
fn running_place(total: u64, tree: &Tree) -> Option<(FunctionId, &'static str)> {
    let nodes = nodes(tree);
    // The time of the task's interrupts up to each node.
    let mut interrupted = vec![0_u64];
    for node in &nodes {
        let time = match node.entry {
            Entry::Interrupt(it) if !it.in_interrupt => it.duration,
            _ => 0,
        };
        interrupted.push(time.saturating_add(interrupted[interrupted.len() - 1]));
    }
    let (mut parents, mut place) = (Vec::from_iter((!nodes.is_empty()).then_some(0)), None);
    loop {
        let mut callees = Vec::<(FunctionId, (u128, Vec<usize>))>::new();
        for index in parents.iter().flat_map(|&it| children_of(&nodes, it)) {
            let node = &nodes[index];
            if let Entry::Call(call) = node.entry {
                let delays =
                    (interrupted[node.end] - interrupted[index]).saturating_add(node.sleep);
                let (time, calls) = sum_for(&mut callees, call.function);
                *time += u128::from(call.duration.saturating_sub(delays));
                calls.push(index);
            }
        }
        let most = callees.into_iter().max_by_key(|&(_, (time, _))| time);
        let Some((function, (time, calls))) = most.filter(|(_, it)| it.0 * 2 > total.into()) else {
            return place;
        };
        let is_all = time * 10 >= u128::from(total) * 9;
        (parents, place) = (calls, Some((function, if is_all { "" } else { " mostly" })));
    }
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
    let mut sources = Vec::<(_, u128)>::new();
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

pub(super) fn sum_for<K: PartialEq, V: Default>(sums: &mut Vec<(K, V)>, key: K) -> &mut V {
    let index = sums.iter().position(|(known, _)| *known == key);
    let index = index.unwrap_or_else(|| {
        sums.push((key, V::default()));
        sums.len() - 1
    });
    &mut sums[index].1
}
