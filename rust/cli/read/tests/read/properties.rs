// SPDX-License-Identifier: MIT OR Apache-2.0

//! What must hold whatever a reader is given. `tests/fuzz` runs these too.

use clap::Parser;
use rftrace_file::{EventChunk, Note, PageBuilder, Space, Stream, Writer, MAGIC};
use rftrace_format::record::{self, Task};
use serde_json::Value;
use std::{collections::BTreeMap, io::Write};

pub const COMMANDS: [&str; 12] = [
    "export --format perfetto",
    "export --format chrome",
    "export --format folded --by-task",
    "export --format svg",
    "export --format pprof",
    "export --format dot",
    "export --format trace-dat",
    "replay --color never --time",
    "replay --color never -m 1us -D 3",
    "replay --flat",
    "report -c *",
    "report --json",
];

#[derive(Parser)]
enum Command {
    #[command(flatten)]
    Read(rftrace_read::Command),
}

/// Runs `rftrace WORDS`, with `out` for its standard output. Returns its warnings.
pub fn run_to(out: &mut dyn Write, words: &str) -> anyhow::Result<Vec<String>> {
    let Command::Read(command) =
        Command::try_parse_from(["rftrace"].into_iter().chain(words.split(' ')))?;
    command.write(Some(out))
}

/// The command fails or gives well-formed output, in which nothing can steer a terminal.
pub fn check(command: &str, input: &[u8]) {
    let (mut file, mut out) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    file.write_all(input).unwrap();
    let words = format!("{command} -i {}", file.path().display());
    let is_binary = ["perfetto", "pprof", "trace-dat"]
        .iter()
        .any(|it| command.ends_with(it));
    let text = match run_to(&mut out, &words) {
        Err(error) => {
            assert!(!error.is::<clap::Error>(), "{error}");
            format!("{error:#}")
        }
        Ok(_) if is_binary => return,
        Ok(_) => {
            if command.ends_with("json") || command.ends_with("chrome") {
                check_slices(&serde_json::from_slice(&out).unwrap());
            }
            String::from_utf8(out).unwrap()
        }
    };
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
}

/// As many slices end as begin.
fn check_slices(json: &Value) {
    let events = || json["traceEvents"].as_array().into_iter().flatten();
    let count = |phase: &str| events().filter(|event| event["ph"] == phase).count();
    assert_eq!(count("B"), count("E"));
}

/// Any bytes as ftrace's text, and as the lines of a dump in a log. Their number chooses the command.
pub fn text(bytes: &[u8]) {
    let command = COMMANDS[bytes.len() % COMMANDS.len()];
    check(command, bytes);
    let lines = (bytes.split(|&byte| byte == b'\n')).chain([&b"# end of the dump"[..]]);
    let tagged = (1..).zip(lines).map(|(number, line)| {
        [
            format!("rftrace: 3fa2.{number:04} ").as_bytes(),
            line,
            b"\n",
        ]
        .concat()
    });
    check(command, &tagged.collect::<Vec<_>>().concat());
}

/// Any bytes as a trace file. Checksums and compression would stop nearly all of them at the door,
/// so a file has its checksums put right, and anything else is taken as a recipe for one.
pub fn file(bytes: &[u8]) {
    let file = if bytes.starts_with(&MAGIC) {
        resealed(bytes.into())
    } else {
        built(bytes)
    };
    let sum = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>();
    check(COMMANDS[sum % COMMANDS.len()], &file);
}

/// `file` with the checksums that `Documentation/trace-file.md` specifies.
pub fn resealed(mut file: Vec<u8>) -> Vec<u8> {
    let mut offset = 16;
    while let Some((header, rest)) =
        (file.get_mut(offset..)).and_then(|it| it.split_at_mut_checked(24))
    {
        let length = u32::from_le_bytes(header[4..8].try_into().unwrap()) as usize;
        let body = crc32fast::hash(&rest[..length.min(rest.len())]);
        header[16..20].copy_from_slice(&body.to_le_bytes());
        let own = crc32fast::hash(&[&(offset as u64).to_le_bytes(), &header[..20]].concat());
        header[20..].copy_from_slice(&own.to_le_bytes());
        offset += 24 + length;
    }
    file
}

/// A recipe has notes, a line of JSON each, and then records, each after two bytes that place it. One
/// of the last kind stands for a trace event with the id 1.
fn built(mut recipe: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for line in recipe.split_inclusive(|&byte| byte == b'\n') {
        let Ok(note) = serde_json::from_slice::<Note>(line) else {
            break;
        };
        writer.note(&note).unwrap();
        recipe = &recipe[line.len()..];
    }
    let (mut builders, mut time) = (BTreeMap::<_, PageBuilder>::new(), 0_u64);
    let mut trace_events = EventChunk::default();
    while let [place, step, rest @ ..] = recipe {
        let bits = |shift: u8, mask: u8| u32::from((place >> shift) & mask);
        let stream = Stream {
            space: Space(bits(0, 1)),
            number: bits(1, 1),
        };
        let task = Task {
            pid: bits(2, 3),
            migrations: bits(4, 1) + bits(5, 1) * Task::MIGRATION_COUNT_GAP,
            name: [u64::from(*step), 0],
        };
        let builder = builders.entry(stream).or_default();
        if bits(6, 3) == 3 {
            builder.lose(1 << (step % 64));
        }
        time = time.wrapping_add(1 << (step % 64));

        let words = rest.chunks_exact(8).take(16);
        let mut words: Vec<_> = words
            .map(|it| u64::from_le_bytes(it.try_into().unwrap()))
            .collect();
        let Some(&first) = words.first() else { break };
        words.truncate([1 + (first >> 8) as usize % 16, 2, 1, 1][first as usize % 4]);
        if first % 4 == 0 {
            let header = record::long_header((first >> 2) as u8 % 64, words.len() as u16, true);
            words[0] = header | (first & (0x1fff << 25));
        }
        if first as u8 == 0xfc && !trace_events.is_full() {
            let common = [[1, 0, *step, 0], task.pid.to_le_bytes()].concat();
            trace_events.push(time >> 1, &[&common, &rest[8..words.len() * 8]].concat());
        } else {
            builder.push(time >> 1, task, &words);
        }
        recipe = &rest[words.len() * 8..];
    }
    writer.trace_events(&trace_events.pack(0).unwrap()).unwrap();
    for (stream, mut builder) in builders {
        writer.pages(stream, &builder.take_all()).unwrap();
    }
    writer.finish().unwrap().0
}
