// SPDX-License-Identifier: GPL-2.0-only

//! Printing and parsing the small files.

use super::Node;
use crate::{
    buffers::{Cpus, Role, SIZES_KB},
    failure::Failure,
    recorder::{CaptureAction, CaptureSettings, ErrorCounter, Reasons},
    session::{Bound, OpenRoots, Overhead},
    storage::Text,
    tracers::Tracer,
};
use core::sync::atomic::Ordering;
use kernel::prelude::*;
use rftrace_core::{
    config::{
        cpumask::{self, CpuMask},
        input::{number, InputError},
        options::TraceOption,
    },
    read::text,
};
use rftrace_ffi::cpu;
use rftrace_format::tree::MAX_CELLS;

type Stored = Result<(), Failure>;

pub(super) fn show_tracing_on(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", u8::from(node.session.recorder.is_on())))
}

pub(super) fn store_tracing_on(node: &Node, value: &[u8]) -> Stored {
    node.session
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

pub(super) fn show_tracer(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!(
        "{}",
        node.session.steadily(|steady| steady.tracer()).name()
    ))
}

pub(super) fn store_tracer(node: &Node, value: &[u8]) -> Stored {
    Ok(node.session.set_tracer(Tracer::parse(value)?)?)
}

pub(super) fn store_snapshot(node: &Node, value: &[u8]) -> Stored {
    match number(value, 0..=u64::MAX)? {
        0 => node.session.free_snapshot()?,
        1 => node.session.take_snapshot()?,
        _ => node.session.clear(Role::Snapshot, Cpus::ALL),
    }
    Ok(())
}

pub(super) fn show_cgroup(node: &Node, text: &mut Text) -> Result {
    node.session.show_cgroup(text)
}

pub(super) fn store_cgroup(node: &Node, path: &[u8]) -> Stored {
    node.session.set_cgroup(path)
}

pub(super) fn show_cpumask(node: &Node, text: &mut Text) -> Result {
    let masked = &node.session.recorder.masked_cpus;
    text.print(|out| cpumask::print(out, cpu::id_limit(), |cpu| !masked.contains(cpu)))
}

pub(super) fn store_cpumask(node: &Node, value: &[u8]) -> Stored {
    node.session
        .set_cpus(&CpuMask::parse(value, cpu::id_limit())?);
    Ok(())
}

pub(super) fn show_max_depth(node: &Node, text: &mut Text) -> Result {
    let depth = node.session.recorder.max_depth.load(Ordering::Relaxed);
    text.line(format_args!("{depth}"))
}

pub(super) fn store_max_depth(node: &Node, value: &[u8]) -> Stored {
    let depth = number(value, 0..=u32::MAX.into())?;
    node.session.set_max_depth(depth as u32);
    Ok(())
}

pub(super) fn show_threshold(node: &Node, text: &mut Text) -> Result {
    let nanoseconds = node.session.recorder.threshold_ns.load(Ordering::Relaxed);
    text.line(format_args!("{}", nanoseconds / 1000))
}

pub(super) fn store_threshold(node: &Node, value: &[u8]) -> Stored {
    let microseconds = number(value, 0..=u64::MAX / 1000)?;
    node.session.set_threshold(microseconds * 1000);
    Ok(())
}

pub(super) fn show_buffer_size(node: &Node, text: &mut Text) -> Result {
    match node.session.buffers().size_kb(node.cpus) {
        Some(size) => text.line(format_args!("{size}")),
        None => text.line(format_args!("X")),
    }
}

pub(super) fn store_buffer_size(node: &Node, value: &[u8]) -> Stored {
    Ok(node.session.resize(node.cpus, number(value, SIZES_KB)?)?)
}

/// The bound that a file is named after.
fn bound_of(node: &Node) -> Bound {
    match node.declaration.name {
        "call_graph_size_kb" => Bound::CallGraph,
        _ => Bound::InFlight,
    }
}

pub(super) fn show_bound(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", node.session.bound(bound_of(node))))
}

pub(super) fn store_bound(node: &Node, value: &[u8]) -> Stored {
    let bound = bound_of(node);
    Ok(node
        .session
        .set_bound(bound, number(value, bound.range())? as usize)?)
}

pub(super) fn show_tree_size(node: &Node, text: &mut Text) -> Result {
    let cells = node
        .session
        .recorder
        .capture
        .cell_limit
        .load(Ordering::Relaxed);
    text.line(format_args!("{}", cells / CaptureSettings::CELLS_PER_KB))
}

pub(super) fn store_tree_size(node: &Node, value: &[u8]) -> Stored {
    let kb = number(
        value,
        1..=(MAX_CELLS / CaptureSettings::CELLS_PER_KB).into(),
    )?;
    let limit = &node.session.recorder.capture.cell_limit;
    limit.store(kb as u32 * CaptureSettings::CELLS_PER_KB, Ordering::Relaxed);
    Ok(())
}

pub(super) fn show_capture_action(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!(
        "{}",
        node.session.recorder.capture.action().name()
    ))
}

pub(super) fn store_capture_action(node: &Node, value: &[u8]) -> Stored {
    Ok(node
        .session
        .set_capture_action(CaptureAction::parse(value)?)?)
}

pub(super) fn show_capture_running(node: &Node, text: &mut Text) -> Result {
    let has_more = node
        .session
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
    node.session.store_open_trees(roots)
}

pub(super) fn show_capture_stats(node: &Node, text: &mut Text) -> Result {
    let counts = node
        .session
        .steadily(|steady| steady.capture_counts(node.cpus));
    text.line(format_args!(
        "calls: {}\nkept: {}\nincomplete: {}\nno room: {}",
        counts.calls, counts.kept, counts.incomplete, counts.no_room
    ))?;
    let Some(counts) = node.session.steadily(|steady| steady.error_counts()) else {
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
    let Overhead::Subtracted(costs) = node.session.overhead() else {
        return Ok(());
    };
    let latest = costs.at(u64::MAX);
    [
        ("call_inside", latest.call.inside),
        ("call_outside", latest.call.outside),
        ("slow_call_inside", latest.slow_call.inside),
        ("slow_call_outside", latest.slow_call.outside),
        ("stacked_call_inside", latest.stacked_call.inside),
        ("stacked_call_outside", latest.stacked_call.outside),
        ("too_deep", latest.too_deep),
        ("hidden", latest.hidden),
        ("notrace_call", latest.notrace_call),
        ("overhead_record", latest.overhead_record),
        ("chunk_share", latest.chunk_share),
    ]
    .into_iter()
    .try_for_each(|(name, cost)| text.line(format_args!("{name}: {cost}")))
}

pub(super) fn show_changes(node: &Node, text: &mut Text) -> Result {
    let changes = *node.session.changes.lock();
    text.line(format_args!(
        "count: {}\nlatest: {}",
        changes.count, changes.latest
    ))
}

pub(super) fn show_clock(node: &Node, text: &mut Text) -> Result {
    match node.session.recorder.gate.get().has(Reasons::MONOTONIC) {
        true => text.line(format_args!("local [mono]")),
        false => text.line(format_args!("[local] mono")),
    }
}

pub(super) fn store_clock(node: &Node, value: &[u8]) -> Stored {
    match value {
        b"local" | b"mono" => Ok(node.session.use_monotonic_clock(value == b"mono")?),
        _ => Err(InputError::NotListedIn("trace_clock").into()),
    }
}

pub(super) fn show_options(node: &Node, text: &mut Text) -> Result {
    let options = node.session.style().options;
    TraceOption::ALL.iter().try_for_each(|&switch| {
        let prefix = if options.has(switch) { "" } else { "no" };
        text.line(format_args!("{prefix}{}", switch.name()))
    })
}

pub(super) fn store_options(node: &Node, word: &[u8]) -> Stored {
    let (switch, is_on) =
        TraceOption::parse(word).ok_or(InputError::NotListedIn("trace_options"))?;
    node.session.set_option(switch, is_on)
}

/// The option that a file in `options/` is named after.
fn switch_of(node: &Node) -> Result<TraceOption> {
    TraceOption::named(node.declaration.name.as_bytes()).ok_or(ENOENT)
}

pub(super) fn show_option(node: &Node, text: &mut Text) -> Result {
    let is_on = node.session.style().options.has(switch_of(node)?);
    text.line(format_args!("{}", u8::from(is_on)))
}

pub(super) fn store_option(node: &Node, value: &[u8]) -> Stored {
    node.session
        .set_option(switch_of(node)?, number(value, 0..=1)? == 1)
}

pub(super) fn show_errors(node: &Node, text: &mut Text) -> Result {
    node.session.errors.lock().show(text)
}

pub(super) fn clear_errors(node: &Node) {
    node.session.errors.lock().clear();
}

pub(super) fn show_stats(node: &Node, text: &mut Text) -> Result {
    let now = node.session.recorder.now();
    let mut buffers = node.session.buffers();
    let buffer = buffers.of(Role::Live, node.cpus).next().ok_or(ENODEV)?;
    let (stats, oldest) = (buffer.stats(), buffer.oldest_time(now)?);
    text.print(|out| text::stats(out, &stats, oldest.unwrap_or(0), now))
}
