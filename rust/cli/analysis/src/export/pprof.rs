// SPDX-License-Identifier: MIT OR Apache-2.0

//! A profile for pprof. The messages are the parts of its `profile.proto` that are used.

use super::stack_tree::{StackEntry, StackTree};
use crate::{
    input::Summary,
    output::Output,
    show::{escaped, loss, taken_out},
};
use flate2::{write::GzEncoder, Compression};
use prost::Message;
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

    /// Adds a function and its one location, and returns the id of both.
    fn add(&mut self, label: &str, source: Option<&rftrace_file::Source>) -> u64 {
        let id = self.function.len() as u64 + 1;
        let line = source.map_or(0, |source| source.line.into());
        let filename = source.map_or(0, |source| self.string(&escaped(&source.file)));
        let name = self.string(label);
        self.function.push(Function {
            id,
            name,
            filename,
            start_line: line,
        });
        self.location.push(Location {
            id,
            line: vec![Line {
                function_id: id,
                line,
            }],
        });
        id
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
    let mut ids = FxHashMap::default();
    for node in stacks
        .nodes
        .iter()
        .filter(|node| node.calls > 0 || node.own > 0)
    {
        let location = |entry| {
            *ids.entry(entry).or_insert_with(|| {
                let source = match entry {
                    StackEntry::Function(function) => {
                        summary.names.function(function).identity.source.as_ref()
                    }
                    _ => None,
                };
                profile.add(stacks.label(entry, labels), source)
            })
        };
        let location_id = stacks.stack(node).map(location).collect();
        let sample = vec![Sample {
            location_id,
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
    out.write_all(&profile.encode_to_vec())?;
    output.put(&out.finish()?);
    Ok(())
}
