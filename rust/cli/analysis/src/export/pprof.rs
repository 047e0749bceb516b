// SPDX-License-Identifier: MIT OR Apache-2.0

//! A profile for pprof. The messages are the parts of its `profile.proto` that are used.

use super::stack_tree::{Node, StackEntry, StackTree};
use crate::{
    input::Summary,
    names::Names,
    output::Output,
    show::{escaped, loss, taken_out},
};
use flate2::{write::GzEncoder, Compression};
use prost::Message;
use rftrace_debuginfo::{is_same_function, Frame};
use rftrace_file::Source;
use rustc_hash::FxHashMap;
use std::{
    collections::BTreeSet,
    io::{self, Write},
};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
    #[prost(int64, tag = "5")]
    start_line: i64,
}

impl Profile {
    fn string(&mut self, text: &str) -> i64 {
        self.string_table.push(text.into());
        self.string_table.len() as i64 - 1
    }
}

/// Adds the locations and the functions of stacks to a profile, each once.
struct Locations<'a> {
    profile: Profile,
    stacks: &'a StackTree,
    labels: &'a [String],
    names: &'a Names,
    /// By the entry, and for a call site by the traced function that it lies in.
    locations: FxHashMap<(StackEntry, Option<StackEntry>), u64>,
    /// By the name and the file.
    functions: FxHashMap<(String, String), u64>,
}

impl Locations<'_> {
    /// The stack's locations, the innermost first. A call site stands for its caller too.
    fn of(&mut self, node: &Node) -> Vec<u64> {
        let (mut ids, mut entries) = (Vec::new(), self.stacks.stack(node).peekable());
        while let Some(entry) = entries.next() {
            let first = frames(self.names, entry).first();
            let caller = entries.next_if(|&next| match (first, next) {
                (Some(first), StackEntry::Function(function)) => is_same_function(
                    &first.function,
                    &self.names.function(function).identity.name,
                ),
                _ => false,
            });
            ids.push(match self.locations.get(&(entry, caller)) {
                Some(&id) => id,
                None => self.add(entry, caller),
            });
        }
        ids
    }

    fn add(&mut self, entry: StackEntry, caller: Option<StackEntry>) -> u64 {
        let mut lines = Vec::new();
        for (index, frame) in frames(self.names, entry).iter().enumerate().rev() {
            lines.push(match caller.filter(|_| index == 0) {
                Some(caller) => self.line_in(caller, Some(&frame.source)),
                None => self.line(&escaped(&frame.function), Some(&frame.source), 0),
            });
        }
        if lines.is_empty() {
            lines.push(self.line_in(entry, None));
        }
        let id = self.profile.location.len() as u64 + 1;
        self.profile.location.push(Location { id, line: lines });
        self.locations.insert((entry, caller), id);
        id
    }

    /// A line of a traced function, or else that of its definition.
    fn line_in(&mut self, entry: StackEntry, source: Option<&Source>) -> Line {
        let definition = match entry {
            StackEntry::Function(function) => {
                self.names.function(function).identity.source.as_ref()
            }
            _ => None,
        };
        let start = definition.map_or(0, |it| it.line);
        let label = self.stacks.label(entry, self.labels);
        self.line(label, source.or(definition), start)
    }

    fn line(&mut self, name: &str, source: Option<&Source>, start_line: u32) -> Line {
        let (profile, file) = (&mut self.profile, source.map_or("", |it| &it.file));
        let function = self.functions.entry((name.into(), file.into()));
        let function_id = *function.or_insert_with(|| {
            let function = Function {
                id: profile.function.len() as u64 + 1,
                filename: source.map_or(0, |_| profile.string(&escaped(file))),
                name: profile.string(name),
                start_line: start_line.into(),
            };
            profile.function.push(function);
            profile.function.len() as u64
        });
        Line {
            function_id,
            line: source.map_or(0, |it| it.line.into()),
        }
    }
}

/// A call site's frames; none for any other entry.
fn frames(names: &Names, entry: StackEntry) -> &[Frame] {
    match entry {
        StackEntry::CallSite(site) => names.site(site).place.as_ref().map_or(&[], |it| &it.frames),
        _ => &[],
    }
}

pub(super) fn write(
    stacks: &StackTree,
    labels: &[String],
    summary: &Summary,
    output: &mut Output,
) -> io::Result<()> {
    let mut profile = Profile {
        string_table: vec![String::new()],
        time_nanos: summary.recording.unix_time_ns as i64,
        duration_nanos: summary.end.saturating_sub(summary.start) as i64,
        ..Profile::default()
    };
    for (kind, unit) in [("calls", "count"), ("time", "nanoseconds")] {
        let (kind, unit) = (profile.string(kind), profile.string(unit));
        profile.sample_type.push(ValueType { kind, unit });
    }
    profile.default_sample_type = profile.sample_type[usize::from(stacks.is_timed)].kind;
    let muted_functions = summary.names.muted_functions.list();
    let lost = (summary.lost > 0).then(|| loss(None, summary.lost));
    let running = stacks.nodes.iter().filter(|node| node.is_running);
    let running: BTreeSet<_> = running
        .map(|node| stacks.label(node.entry, labels))
        .collect();
    let comments = (muted_functions.iter().map(ToString::to_string))
        .chain(lost)
        .chain(summary.caveats.clone())
        .chain(stacks.overlap().map(String::from))
        .chain(taken_out(stacks.tracing()))
        .chain(running.iter().map(|label| format!("{label} still running")));
    for comment in comments {
        let index = profile.string(&comment);
        profile.comment.push(index);
    }

    // Concatenated protobuf messages merge into one, so the samples need not all be in memory.
    let mut out = GzEncoder::new(Vec::new(), Compression::fast());
    let mut locations = Locations {
        profile,
        stacks,
        labels,
        names: &summary.names,
        locations: FxHashMap::default(),
        functions: FxHashMap::default(),
    };
    for node in stacks
        .nodes
        .iter()
        .filter(|node| node.calls > 0 || node.own > 0)
    {
        let sample = vec![Sample {
            location_id: locations.of(node),
            value: vec![node.calls as i64, node.own as i64],
        }];
        out.write_all(
            &Profile {
                sample,
                ..Profile::default()
            }
            .encode_to_vec(),
        )?;
    }
    out.write_all(&locations.profile.encode_to_vec())?;
    output.put(&out.finish()?);
    Ok(())
}
