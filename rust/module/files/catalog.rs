// SPDX-License-Identifier: GPL-2.0-only

//! Every file: its name, its behaviour and its line in `README`.

use super::{list::Draft, Declaration, Kind, Node};
use crate::{
    buffers::SIZES_KB, failure::Failure, functions::Object, storage::Text, tracers::Tracer,
};
use kernel::prelude::*;
use rftrace_core::{
    input::{number, Refusal},
    object::Function,
    ring::Policy,
    table::Name,
    text,
};

const fn file(name: &'static str, kind: Kind, help: &'static str) -> Declaration {
    Declaration { name, kind, help }
}

const TRACE: Declaration = file(
    "trace",
    Kind::Trace,
    "What the buffers hold; truncate to clear: echo > trace",
);
const TRACE_PIPE: Declaration = file(
    "trace_pipe",
    Kind::Pipe,
    "Like trace, but consumes events and waits for more",
);
const BUFFER_SIZE_KB: Declaration = file(
    "buffer_size_kb",
    Kind::Value(show_buffer_size, store_buffer_size),
    "How many kilobytes of events each CPU holds",
);

pub(super) const TOP: &[Declaration] = &[
    file("README", Kind::Text(show_readme), "This text"),
    TRACE,
    TRACE_PIPE,
    file(
        "tracing_on",
        Kind::Value(show_tracing_on, store_tracing_on),
        "0 pauses recording, 1 resumes it",
    ),
    file(
        "available_tracers",
        Kind::Text(show_available_tracers),
        "The choices for current_tracer",
    ),
    file(
        "current_tracer",
        Kind::Value(show_tracer, store_tracer),
        "What is recorded; changing it clears the buffers",
    ),
    file(
        "available_filter_functions",
        Kind::Text(show_available_functions),
        "The functions that can be traced",
    ),
    file(
        "set_ftrace_filter",
        Kind::List(show_filter, Draft::functions),
        "Trace only these: NAME, GLOB, GLOB:mod:MODULE; ! removes, >> adds",
    ),
    file(
        "set_ftrace_pid",
        Kind::List(show_pids, Draft::pids),
        "Trace only the threads with these ids",
    ),
    file(
        "max_graph_depth",
        Kind::Value(show_max_depth, store_max_depth),
        "How many levels function_graph follows; 0 for all",
    ),
    BUFFER_SIZE_KB,
    file(
        "trace_options",
        Kind::Value(show_options, store_option),
        "Write OPTION to turn it on, noOPTION to turn it off",
    ),
    file(
        "error_log",
        Kind::Log(show_errors, clear_errors),
        "Why the latest writes were refused; truncate to clear",
    ),
];

/// Each is a [`Kind::Value`] of 0 or 1.
pub(super) const OPTIONS: &[Declaration] = &[file(
    "overwrite",
    Kind::Value(show_overwrite, store_overwrite),
    "When a buffer is full, 1 loses the oldest events and 0 the newest",
)];

pub(super) const PER_CPU: &[Declaration] = &[
    TRACE,
    TRACE_PIPE,
    file(
        "trace_pipe_raw",
        Kind::RawPipe,
        "Like trace_pipe, but in binary pages of 4096 bytes",
    ),
    file(
        "stats",
        Kind::Text(show_stats),
        "How many events are held, consumed and lost",
    ),
    BUFFER_SIZE_KB,
];

fn show_readme(_: &Node, text: &mut Text) -> Result {
    text.line(format_args!("rftrace: a function and call-graph tracer"))?;
    for (title, declarations) in [
        ("Files", TOP),
        ("In options/", OPTIONS),
        ("In per_cpu/cpuN/, for that CPU alone", PER_CPU),
    ] {
        text.line(format_args!("\n{title}:"))?;
        for Declaration { name, help, .. } in declarations {
            text.line(format_args!("  {name:28}- {help}"))?;
        }
    }
    Ok(())
}

fn show_tracing_on(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", u8::from(node.session.recorder.is_on())))
}

fn store_tracing_on(node: &Node, value: &[u8]) -> Result<(), Failure> {
    node.session
        .recorder
        .set_on(number(value, 0..=u64::MAX)? != 0);
    Ok(())
}

fn show_available_tracers(_: &Node, text: &mut Text) -> Result {
    text.print(|out| {
        for (index, tracer) in Tracer::ALL.iter().enumerate() {
            out.repeat(b' ', index.min(1));
            out.bytes(tracer.name().as_bytes());
        }
        out.byte(b'\n');
    })
}

fn show_tracer(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", node.session.tracer().name()))
}

fn store_tracer(node: &Node, value: &[u8]) -> Result<(), Failure> {
    Ok(node.session.set_tracer(Tracer::parse(value)?)?)
}

fn show_function(text: &mut Text, object: &Object, function: &Function<'_>) -> Result {
    let (symbol, module) = (function.name, object.module());
    text.print(|out| {
        text::name_with_module(out, Name { symbol, module });
        out.byte(b'\n');
    })
}

fn show_available_functions(node: &Node, text: &mut Text) -> Result {
    node.session.table().live().try_for_each(|loaded| {
        let mut functions = loaded.object.functions();
        functions.try_for_each(|function| show_function(text, &loaded.object, &function))
    })
}

fn show_filter(node: &Node, text: &mut Text) -> Result {
    let (filter, table) = (node.session.filter()?, node.session.table());
    for (object, function) in filter.members(&table) {
        show_function(text, object, &function)?;
    }
    match (filter.is_clear(), text.is_empty()) {
        (true, _) => text.line(format_args!("#### all functions enabled ####")),
        (false, true) => text.line(format_args!("#### no functions enabled ####")),
        (false, false) => Ok(()),
    }
}

fn show_pids(node: &Node, text: &mut Text) -> Result {
    let pids = node.session.pids()?;
    match (pids.is_clear(), pids.members()) {
        (true, _) => text.line(format_args!("no pid")),
        (false, []) => text.line(format_args!("#### no tasks enabled ####")),
        (false, pids) => pids
            .iter()
            .try_for_each(|pid| text.line(format_args!("{pid}"))),
    }
}

fn show_max_depth(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", node.session.recorder.max_depth()))
}

fn store_max_depth(node: &Node, value: &[u8]) -> Result<(), Failure> {
    node.session
        .set_max_depth(number(value, 0..=u32::MAX.into())? as u32);
    Ok(())
}

fn show_buffer_size(node: &Node, text: &mut Text) -> Result {
    match node.session.buffers.lock().size_kb(node.cpus) {
        Some(size) => text.line(format_args!("{size}")),
        None => text.line(format_args!("X")),
    }
}

fn store_buffer_size(node: &Node, value: &[u8]) -> Result<(), Failure> {
    Ok(node.session.resize(node.cpus, number(value, SIZES_KB)?)?)
}

fn show_options(node: &Node, text: &mut Text) -> Result {
    for option in OPTIONS {
        if let Kind::Value(show, _) = option.kind {
            let mut value = Text::default();
            show(node, &mut value)?;
            let prefix = if value.starts_with(b"0") { "no" } else { "" };
            text.line(format_args!("{prefix}{}", option.name))?;
        }
    }
    Ok(())
}

fn store_option(node: &Node, word: &[u8]) -> Result<(), Failure> {
    let (name, value) = word
        .strip_prefix(b"no")
        .map_or((word, b"1"), |name| (name, b"0"));
    let option = OPTIONS.iter().find(|option| option.name.as_bytes() == name);
    match option.map(|option| option.kind) {
        Some(Kind::Value(_, store)) => store(node, value),
        _ => Err(Refusal::NotListedIn("trace_options").into()),
    }
}

fn show_overwrite(node: &Node, text: &mut Text) -> Result {
    let overwrites = node.session.buffers.lock().policy() == Policy::Overwrite;
    text.line(format_args!("{}", u8::from(overwrites)))
}

fn store_overwrite(node: &Node, value: &[u8]) -> Result<(), Failure> {
    let policy = match number(value, 0..=1)? {
        0 => Policy::Drop,
        _ => Policy::Overwrite,
    };
    node.session.buffers.lock().set_policy(policy);
    Ok(())
}

fn show_errors(node: &Node, text: &mut Text) -> Result {
    node.session.errors.lock().show(text)
}

fn clear_errors(node: &Node) {
    node.session.errors.lock().clear();
}

fn show_stats(node: &Node, text: &mut Text) -> Result {
    let now = node.session.now();
    let mut buffers = node.session.buffers.lock();
    let buffer = buffers.of(node.cpus).next().ok_or(ENODEV)?;
    let (stats, oldest) = (buffer.stats(), buffer.oldest_time(now)?);
    text.print(|out| text::stats(out, &stats, oldest.unwrap_or(0), now))
}
