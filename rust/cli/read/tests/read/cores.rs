// SPDX-License-Identifier: MIT OR Apache-2.0

//! A reader gives the same answer whether or not other cores unpack for it.

use crate::{
    properties::run_to,
    script::{Script, Trace},
};
use rftrace_file::{Reader, Stream, Writer};
use rftrace_format::page::Page;
use rustix::thread::{sched_getcpu, sched_setaffinity, CpuSet};
use std::{io, os::unix::net::UnixStream, thread};

const ROUNDS: u64 = 2000;
const COMMANDS: [&str; 4] = [
    "report --json",
    "replay --flat",
    "export --format folded",
    "export --format trace-dat",
];

/// Tasks that migrate, and a program's calls, in chunks of one page.
fn many_chunks() -> Vec<u8> {
    let mut script = Script::new("sched");
    for round in 0..ROUNDS {
        let (time, task, cpu) = (round * 10, round % 5 + 1, round / 7 % 3);
        let end = time + round % 9;
        script.add(&format!(
            "{time} @{task} cpu{cpu} user f{{ kernel g{{ h{{ {end} }} }} user }}"
        ));
    }
    let (file, mut writer) = (script.bytes(), Writer::new(Vec::new()).unwrap());
    let reader = Reader::open(&file[..], |note| writer.note(&note).unwrap()).unwrap();
    let (mut unpacker, mut pages) = (Default::default(), Vec::<Page>::new());
    for (&stream, extents) in &reader.streams {
        for &extent in extents {
            reader.pages(extent, &mut unpacker, &mut pages).unwrap();
            for page in &pages {
                let bytes = page.map(u64::to_le_bytes);
                writer.pages(stream, bytes.as_flattened()).unwrap();
                writer.flush().unwrap();
            }
        }
    }
    writer.finish().unwrap().0
}

/// What the command prints, and then its warnings or its error.
fn answer(trace: &Trace, command: &str) -> (Vec<u8>, Result<Vec<String>, String>) {
    let mut out = Vec::new();
    let result = run_to(&mut out, &format!("{command} -i {}", trace.path()));
    (out, result.map_err(|error| format!("{error:#}")))
}

fn compare_with_one_core(trace: &Trace) {
    let answers = || COMMANDS.map(|command| answer(trace, command));
    let on_one_core = || {
        let mut core = CpuSet::new();
        core.set(sched_getcpu());
        sched_setaffinity(None, &core).unwrap();
        assert_eq!(thread::available_parallelism().unwrap().get(), 1);
        answers()
    };
    assert!(answers() == thread::scope(|scope| scope.spawn(on_one_core).join().unwrap()));
}

#[test]
fn a_whole_file_reads_alike() {
    let trace = Trace::of(many_chunks());
    assert_eq!(trace.json("report --json")["calls"], 3 * ROUNDS);
    compare_with_one_core(&trace);
}

#[test]
fn the_damage_that_comes_first_in_time_is_reported() {
    let mut file = many_chunks();
    let streams = Reader::open(&file[..], drop).unwrap().streams;
    let [first, later] = [(2, 4), (0, 6)].map(|(cpu, index)| &streams[&Stream::cpu(cpu)][index..]);
    for extents in [first, later] {
        file[extents[1].offset as usize - 1] ^= 1;
    }
    let trace = Trace::of(file);
    let (lines, result) = answer(&trace, "replay --flat");
    let place = format!("damaged in the chunk at byte {};", first[0].offset);
    assert!(result.unwrap_err().contains(&place));
    assert!(!lines.is_empty());
    compare_with_one_core(&trace);
}

#[test]
fn a_closed_pipe_stops_the_workers() {
    let trace = Trace::of(many_chunks());
    let (reader, mut writer) = UnixStream::pair().unwrap();
    drop(reader);
    let error = run_to(&mut writer, &format!("replay --flat -i {}", trace.path())).unwrap_err();
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    assert_eq!(kind, Some(io::ErrorKind::BrokenPipe));
}
