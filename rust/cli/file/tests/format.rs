// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is written is read back, and what is not as it was written is noticed.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use rftrace_file::*;
use rftrace_format::{
    page::{Page, PAGE_BYTES},
    record::{self, Call, FunctionId, Task},
};
use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq)]
struct Contents {
    notes: Vec<Note>,
    streams: BTreeMap<Stream, Vec<u8>>,
    is_cut_short: bool,
}

fn read(file: &[u8]) -> Result<Contents, Error> {
    let mut contents = Contents::default();
    let reader = Reader::open(file, |note| contents.notes.push(note))?;
    let (mut unpacker, mut pages) = (Unpacker::default(), Vec::<Page>::new());
    for (stream, extents) in &reader.streams {
        for extent in extents {
            reader.pages(*extent, &mut unpacker, &mut pages)?;
            let bytes = pages.iter().flatten().flat_map(|word| word.to_le_bytes());
            contents.streams.entry(*stream).or_default().extend(bytes);
        }
    }
    contents.is_cut_short = reader.is_cut_short;
    Ok(contents)
}

fn write(contents: &Contents) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for note in &contents.notes {
        writer.note(note).unwrap();
    }
    for (stream, bytes) in &contents.streams {
        match stream.space {
            Space::KERNEL => writer.pages(*stream, bytes).unwrap(),
            _ => writer.uncompressed_pages(*stream, bytes).unwrap(),
        }
    }
    writer.finish().unwrap().0
}

fn calls(count: u64) -> Vec<u8> {
    let mut builder = PageBuilder::new(0);
    let (function, task) = (FunctionId::new(0x0100_0000), Task::default());
    for index in 0..count {
        let call = Call { function, depth: 0 };
        builder.push(index * 1000, task, &record::entry(call));
        builder.push(
            index * 1000 + index * index % 200,
            task,
            &record::exit(call),
        );
    }
    builder.take_all()
}

/// Calls of a few functions at changing depths, with runs of any length between records of other
/// lengths, and with pauses of any size. The sample of version 2 depends on it.
fn trees(seed: u64, events: usize) -> Vec<u8> {
    let mut state = seed;
    let mut random = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        state.rotate_right(33)
    };
    let (mut builder, mut open, mut time) = (PageBuilder::new(0), Vec::new(), 0);
    for _ in 0..events {
        time += random() % (1 << (random() % 28));
        let mut push = |record: &[u64]| builder.push(time, Task::default(), record);
        if random() % 16 == 0 {
            push(&record::skipped(random() >> (random() % 64)));
        } else if let Some(call) = (random() % 2 == 0).then(|| open.pop()).flatten() {
            push(&record::exit(call));
        } else {
            let function = FunctionId::new(0x0100_0000 + (random() % 8) as u32 * 16);
            let depth = open.len() as u32;
            push(&record::entry(Call { function, depth }));
            open.push(Call { function, depth });
        }
    }
    builder.take_all()
}

/// What `samples/v1.data` holds: every field of version 1.
fn sample() -> Contents {
    let source = Some(Source {
        file: "fs/read_write.c".into(),
        line: 7,
    });
    let kinds = [
        Type::Bool,
        Type::Signed { bits: 32 },
        Type::Unsigned { bits: 64 },
        Type::Pointer,
        Type::Enum {
            bits: 32,
            values: vec![("RED".into(), -1)],
        },
        Type::Unknown,
    ];
    let parameters = kinds
        .map(|kind| Parameter {
            name: "p".into(),
            kind,
        })
        .into();
    let symbol = Symbol {
        source: source.clone(),
        called_from: Some(CallSite {
            function: "ksys_read".into(),
            source,
        }),
        signature: Some(Signature {
            parameters,
            result: Type::Void,
            ..Signature::default()
        }),
        ..Symbol::new(0xffff_ffff_8100_0000, 64, "vfs_read")
    };
    let notes = vec![
        Note::Recording(Recording {
            host: "host".into(),
            kernel: "6.12".into(),
            command: vec!["cat".into(), "file".into()],
            exit_status: Some(139),
            tracer: "function_graph".into(),
            clock: "local".into(),
            unix_time_ns: 1,
            cpus: 2,
            ..Recording::default()
        }),
        Note::Object(Object {
            debug_package: None,
            space: Space::KERNEL,
            name: "module".into(),
            since: 3,
            until: Some(4),
            build_id: "ab".into(),
            text_address: Some(5),
            text_base: None,
            symbols: vec![symbol],
        }),
        Note::Threads {
            threads: vec![Thread {
                tid: 6,
                pid: 7,
                name: "cat".into(),
            }],
        },
        Note::End(End {
            id: 7,
            is_process: true,
            time: 8,
            signal: Some(11),
        }),
        Note::Lost { events: 9 },
    ];
    let user = Stream {
        space: Space(1),
        number: 6,
    };
    let streams = [(Stream::cpu(1), calls(300)), (user, calls(2))].into();
    Contents {
        notes,
        streams,
        is_cut_short: false,
    }
}

#[test]
fn the_sample_of_version_1_reads_as_it_was_written() {
    assert_eq!(read(include_bytes!("samples/v1.data")).unwrap(), sample());
}

/// What `samples/v2.data` holds: that, and pages that need every kind of sequence.
fn sample_of_version_2() -> Contents {
    let mut contents = sample();
    contents.streams.insert(Stream::cpu(2), trees(1, 1500));
    contents
}

#[test]
fn the_sample_of_version_2_reads_as_it_was_written() {
    let file = include_bytes!("samples/v2.data");
    assert_eq!(file[MAGIC.len()..][..4], 2_u32.to_le_bytes());
    assert!(read(file).unwrap() == sample_of_version_2());
}

#[test]
fn a_later_version_is_refused_by_name() {
    let mut file = write(&sample());
    file[MAGIC.len()] += 1;
    let message = read(&file).unwrap_err().to_string();
    assert!(message.contains("version 3, and this rftrace reads versions 1 to 2"));
}

#[test]
fn a_file_cut_anywhere_gives_what_came_before() {
    let (whole, file) = (sample(), write(&sample()));
    for length in 16..file.len() {
        let part = read(&file[..length]).unwrap();
        assert!(part.is_cut_short && whole.notes.starts_with(&part.notes));
        for (stream, bytes) in &part.streams {
            assert!(whole.streams[stream].starts_with(bytes));
        }
    }
    assert_eq!(
        read(&file[..file.len() - 1]).unwrap().streams,
        whole.streams
    );
}

#[test]
fn damage_to_any_byte_is_an_error() {
    let file = write(&sample());
    for index in 0..file.len() {
        let mut damaged = file.clone();
        damaged[index] ^= 1 << (index % 8);
        assert!(read(&damaged).is_err(), "byte {index}");
    }
    assert!(matches!(read(&file.repeat(2)), Err(Error::Damaged(_))));
}

#[test]
fn notes_and_fields_of_later_versions_are_passed_over() {
    let parse = |text| serde_json::from_str::<Note>(text).unwrap();
    assert_eq!(parse(r#"{"note": "weather", "rain": 1}"#), Note::Unknown);
    let lost = parse(r#"{"note": "lost", "events": 1, "why": []}"#);
    assert_eq!(lost, Note::Lost { events: 1 });
}

#[test]
fn a_call_takes_under_three_bytes() {
    let streams = [(Stream::cpu(0), calls(50_000))].into();
    assert!(
        write(&Contents {
            streams,
            ..Contents::default()
        })
        .len()
            < 150_000
    );
}

#[test]
fn a_repeated_call_costs_no_more_at_another_depth() {
    let size = |depths: u32| {
        let mut builder = PageBuilder::new(0);
        for (round, index) in (0..100).flat_map(|round| (0..70).map(move |index| (round, index))) {
            let (function, depth) = (FunctionId::new(index * 64), round % depths);
            builder.push(0, Task::default(), &record::entry(Call { function, depth }));
            builder.push(0, Task::default(), &record::exit(Call { function, depth }));
        }
        let streams = [(Stream::cpu(0), builder.take_all())].into();
        write(&Contents {
            streams,
            ..Contents::default()
        })
        .len()
    };
    assert!(size(100) < size(1) * 21 / 20);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_calls_come_back(seed: u64, events in 1..40_000_usize) {
        let streams = [(Stream::cpu(0), trees(seed, events))].into();
        let expected = Contents { streams, ..Contents::default() };
        prop_assert!(read(&write(&expected)).unwrap() == expected);
    }

    #[test]
    fn any_pages_come_back_in_order(
        noise in vec(any::<u8>(), 1..300),
        writes in vec((0..3_u32, 1..40_usize), 1..8),
    ) {
        let mut expected = Contents::default();
        let mut writer = Writer::new(Vec::new()).unwrap();
        let mut noise = noise.into_iter().cycle();
        for (cpu, pages) in writes {
            let bytes: Vec<u8> = noise.by_ref().take(pages * PAGE_BYTES).collect();
            writer.pages(Stream::cpu(cpu), &bytes).unwrap();
            expected.streams.entry(Stream::cpu(cpu)).or_default().extend(bytes);
        }
        prop_assert!(read(&writer.finish().unwrap().0).unwrap() == expected);
    }
}
