// SPDX-License-Identifier: GPL-2.0-only

//! Printing and parsing the small files whose values `Config` does not hold.

use super::Node;
use crate::{
    failure::Failure,
    instance::{
        buffers::{Cpus, Role},
        OpenRoots, Overhead,
    },
    recorder::ErrorCounter,
    storage::Text,
};
use core::{fmt::Write, sync::atomic::Ordering};
use kernel::prelude::*;
use rftrace_core::{
    config::{
        cpumask::CpuMask,
        input::{number, InputError},
        options::TraceOption,
        settings::{Tracer, BUFFER_KB},
    },
    read::text,
};
use rftrace_ffi::{clock, cpu, hooks::fgraph};

type Stored = Result<(), Failure>;

pub(super) fn show_tracing_on(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", u8::from(node.instance.recorder.is_on())))
}

pub(super) fn store_tracing_on(node: &Node, value: &[u8]) -> Stored {
    node.instance
        .set_tracing_on(number(value, 0..=u64::MAX)? != 0);
    Ok(())
}

pub(super) fn show_available_tracers(_: &Node, text: &mut Text) -> Result {
    text.print(|out| {
        for (index, tracer) in Tracer::ALL.iter().enumerate() {
            out.repeat(b' ', index.min(1));
            out.bytes(tracer.name().as_bytes());
        }
        out.byte(b'\n');
    })
}

pub(super) fn show_hook(node: &Node, text: &mut Text) -> Result {
    let mut lines = ["function", "graph"]
        .into_iter()
        .zip(node.instance.trampoline_obstacles());
    lines.try_for_each(|(tracers, obstacle)| match obstacle {
        None => text.line(format_args!("{tracers}: rftrace")),
        Some(obstacle) => text.line(format_args!("{tracers}: ftrace ({obstacle})")),
    })
}

pub(super) fn show_features(node: &Node, text: &mut Text) -> Result {
    text.print(|out| {
        let _ = write!(out, "{}", fgraph::features());
    })?;
    let rate = clock::stable_tsc_khz(&node.instance.global.symbols);
    let is_stable = rate.map_or("no", |_| "yes");
    text.line(format_args!("stable-counter: {is_stable}"))?;
    // The top level has one of the slots.
    text.line(format_args!("max-instances: {}", fgraph::Slot::COUNT - 1))
}

pub(super) fn store_snapshot(node: &Node, value: &[u8]) -> Stored {
    match number(value, 0..=u64::MAX)? {
        0 => node.instance.free_snapshot()?,
        1 => node.instance.take_snapshot()?,
        _ => node.instance.clear(Role::Snapshot, Cpus::ALL),
    }
    Ok(())
}

pub(super) fn show_comm(node: &Node, text: &mut Text) -> Result {
    node.instance.show_comm(text)
}

pub(super) fn store_comm(node: &Node, patterns: &[u8]) -> Stored {
    node.instance.set_comm(patterns)
}

pub(super) fn show_cgroup(node: &Node, text: &mut Text) -> Result {
    node.instance.show_cgroup(text)
}

pub(super) fn store_cgroup(node: &Node, path: &[u8]) -> Stored {
    node.instance.set_cgroup(path)
}

pub(super) fn show_cpumask(node: &Node, text: &mut Text) -> Result {
    node.instance.show_cpumask(text)
}

pub(super) fn store_cpumask(node: &Node, value: &[u8]) -> Stored {
    node.instance
        .set_cpumask(&CpuMask::parse(value, cpu::id_limit())?)
}

pub(super) fn show_buffer_size(node: &Node, text: &mut Text) -> Result {
    match node.instance.buffers().size_kb(node.cpus) {
        Some(size) => text.line(format_args!("{size}")),
        None => text.line(format_args!("X")),
    }
}

pub(super) fn show_total_size(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", node.instance.buffers().total_size_kb()))
}

pub(super) fn store_buffer_size(node: &Node, value: &[u8]) -> Stored {
    Ok(node.instance.resize(node.cpus, number(value, BUFFER_KB)?)?)
}

pub(super) fn show_capture_running(node: &Node, text: &mut Text) -> Result {
    let has_more = node
        .instance
        .recorder
        .capture
        .requests
        .has_more
        .load(Ordering::Relaxed);
    text.line(format_args!("{}", if has_more { "more" } else { "done" }))
}

pub(super) fn store_capture_running(node: &Node, value: &[u8]) -> Stored {
    let roots = match value {
        b"new" => OpenRoots::New,
        b"all" => OpenRoots::All,
        _ => return Err(InputError::Invalid("not new or all").into()),
    };
    node.instance.store_open_trees(roots)
}

pub(super) fn show_capture_stats(node: &Node, text: &mut Text) -> Result {
    let config = node.instance.lock_config();
    let counts = config.capture_counts(node.cpus);
    text.line(format_args!(
        "calls: {}\nkept: {}\nincomplete: {}\nno room: {}",
        counts.calls, counts.kept, counts.incomplete, counts.no_room
    ))?;
    let Some(counts) = config.error_counts() else {
        return Ok(());
    };
    text.line(format_args!(
        "failed system calls: {}\nfailed io_uring operations: {}\ndriver probes: {}",
        counts.sum(ErrorCounter::Syscalls),
        counts.sum(ErrorCounter::IoUring),
        counts.sum(ErrorCounter::DriverProbes)
    ))
}

pub(super) fn show_overhead(node: &Node, text: &mut Text) -> Result {
    let Overhead::Subtracted(costs) = node.instance.overhead() else {
        return Ok(());
    };
    let latest = costs.at(u64::MAX);
    [
        ("call_inside", latest.call.inside),
        ("call_outside", latest.call.outside),
        ("slow_call_inside", latest.slow_call.inside),
        ("slow_call_outside", latest.slow_call.outside),
        ("outermost_call_inside", latest.outermost_inside),
        ("stacked_call_inside", latest.stacked_call.inside),
        ("stacked_call_outside", latest.stacked_call.outside),
        ("too_deep", latest.too_deep),
        ("hidden", latest.hidden),
        ("notrace_call", latest.notrace_call),
        ("overhead_record", latest.overhead_record),
        ("chunk_share", latest.chunk_share),
        ("fetch", latest.fetch),
        ("fetch_inside", latest.fetch_inside),
        ("false_condition", latest.false_condition),
    ]
    .into_iter()
    .try_for_each(|(name, cost)| text.line(format_args!("{name}: {cost}")))
}

pub(super) fn show_changes(node: &Node, text: &mut Text) -> Result {
    let changes = node.instance.changes();
    text.line(format_args!(
        "count: {}\nlatest: {}",
        changes.count, changes.latest
    ))
}

pub(super) fn show_options(node: &Node, text: &mut Text) -> Result {
    let options = node.instance.config().options;
    TraceOption::ALL.iter().try_for_each(|&option| {
        let prefix = if options.has(option) { "" } else { "no" };
        text.line(format_args!("{prefix}{}", option.name()))
    })
}

pub(super) fn store_options(node: &Node, word: &[u8]) -> Stored {
    let (option, is_on) =
        TraceOption::parse(word).ok_or(InputError::NotListedIn("trace_options"))?;
    node.instance.set_option(option, is_on)
}

pub(super) fn show_stats(node: &Node, text: &mut Text) -> Result {
    let now = node.instance.recorder.now();
    let buffers = node.instance.buffers();
    let buffer = buffers.of(Role::Live, node.cpus).next().ok_or(ENODEV)?;
    let (stats, oldest) = (buffer.stats(), buffer.oldest_time(now)?);
    text.print(|out| text::stats(out, &stats, oldest.unwrap_or(0), now))
}
