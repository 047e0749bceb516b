// SPDX-License-Identifier: MIT OR Apache-2.0

//! `trace_pipe_raw` and `trace_raw`, decoded as any user-space reader would.

use crate::support::{
    pipe::{drain_by, open_nonblocking},
    *,
};
use rftrace_format::{
    page::{Decoder, Event, Page, PAGE_BYTES},
    record::Body,
};
use std::{fs::File, io::Read};

tests![
    function_records_agree_with_the_text,
    graph_records_hold_the_tree,
    pages_count_losses_and_repeat_no_event,
    a_read_needs_room_for_a_page,
    trace_raw_has_the_pipes_events_and_consumes_none,
    trace_raw_keeps_what_was_held_at_the_open,
];

const FILE: &str = "per_cpu/cpu1/trace_pipe_raw";
const TRACE_RAW: &str = "per_cpu/cpu1/trace_raw";

/// The events that can be read now, and how many were lost among them.
fn decode(file: &File) -> Result<(Vec<Event>, u64)> {
    let bytes = drain_by(file, 3 * PAGE_BYTES + 100)?;
    assert_eq!(bytes.len() % PAGE_BYTES, 0);
    let (mut events, mut lost) = (Vec::new(), 0);
    for bytes in bytes.chunks(PAGE_BYTES) {
        let word = |index: usize| bytes[8 * index..][..8].try_into().unwrap();
        let page: Page = std::array::from_fn(|index| u64::from_le_bytes(word(index)));
        let mut decoder = Decoder::new(&page)?;
        assert_eq!(decoder.header().cpu, 1);
        lost += decoder.header().lost;
        while let Some(event) = decoder.next(&page)? {
            events.push(event);
        }
    }
    Ok((events, lost))
}

fn function_records_agree_with_the_text() -> Result<()> {
    pin_to(1)?;
    Tracer::Function.start()?;
    run("tree 200")?;
    let trace = RFTRACE.function_trace()?;
    let (events, lost) = decode(&open_nonblocking(FILE)?)?;
    assert_eq!((events.len(), lost), (1200, 0));

    for (raw, text) in events.iter().zip(trace.events()) {
        assert!(matches!(raw.body, Body::Function(_)), "{raw:?}");
        assert_eq!(raw.task.pid, own_pid());
        assert!(raw.task.name_bytes().starts_with(b"tester\0"));
        let time = Duration::from_nanos(raw.time);
        assert!(time.abs_diff(text.time) < Duration::from_micros(1));
    }
    let stats = RFTRACE.stats()?;
    assert_eq!((stats.entries, stats.read), (0, 1200));
    Ok(())
}

fn graph_records_hold_the_tree() -> Result<()> {
    pin_to(1)?;
    Tracer::Graph.start()?;
    run("tree 1")?;

    // Ids are opaque, so each function gets a letter when it first appears.
    let mut ids = Vec::new();
    let mut tree = Vec::new();
    for event in decode(&open_nonblocking(FILE)?)?.0 {
        let (sign, call) = match event.body {
            Body::Entry(call) => ('+', call),
            Body::Exit(call) => ('-', call),
            other => panic!("{other:?}"),
        };
        if !ids.contains(&call.function) {
            ids.push(call.function);
        }
        let (_, letter) = (ids.iter().zip('a'..))
            .find(|(id, _)| **id == call.function)
            .unwrap();
        tree.push(format!("{sign}{letter}{}", call.depth));
    }
    let expected = "+a0 +b1 +c2 -c2 +d2 +c3 -c3 -d2 -b1 +c1 -c1 -a0";
    assert_eq!(tree.join(" "), expected);
    Ok(())
}

fn pages_count_losses_and_repeat_no_event() -> Result<()> {
    pin_to(1)?;
    RFTRACE.set("buffer_size_kb", 1)?;
    Tracer::Function.start()?;
    let file = open_nonblocking(FILE)?;
    for (calls, overwrite) in [(1, 1), (2, 1), (20_000, 1), (3, 1), (20_000, 0), (4, 0)] {
        RFTRACE.set("options/overwrite", overwrite)?;
        run(format!("leaves {calls}"))?;
        let (events, lost) = decode(&file)?;
        assert_eq!(events.len() as u64 + lost, calls);
        assert_eq!(lost > 0, calls == 20_000);
    }
    Ok(())
}

fn a_read_needs_room_for_a_page() -> Result<()> {
    pin_to(1)?;
    Tracer::Function.start()?;
    let mut file = open_nonblocking(FILE)?;
    let mut page = [0; PAGE_BYTES];
    assert_eq!(errno_of(file.read(&mut page)), Some(Errno::AGAIN));
    run("leaves 1")?;
    assert!(pipe::is_readable(&file, Duration::ZERO)?);
    assert_eq!(errno_of(file.read(&mut page[1..])), Some(Errno::INVAL));
    assert_eq!(file.read(&mut page)?, 4096);
    Ok(())
}

fn trace_raw_has_the_pipes_events_and_consumes_none() -> Result<()> {
    pin_to(1)?;
    RFTRACE.set("buffer_size_kb", 8)?;
    Tracer::Graph.start()?;
    // It needs no right to consume, which the pipe holds.
    let pipe = open_nonblocking(FILE)?;
    for (calls, overwrite) in [(0, 1), (3, 1), (20_000, 1), (4, 1), (20_000, 0)] {
        RFTRACE.set("options/overwrite", overwrite)?;
        run(format!("leaves {calls}"))?;
        let stats = RFTRACE.stats()?;
        let copies = [(); 2].map(|()| decode(&RFTRACE.open(TRACE_RAW)?));
        assert_eq!(RFTRACE.stats()?, stats);

        let (events, lost) = decode(&pipe)?;
        assert_eq!(
            (events.len() as u64 + lost, lost > 0),
            (2 * calls, calls == 20_000)
        );
        for copy in copies {
            let (copied_events, copied_lost) = copy?;
            assert_same(&copied_events, &events);
            assert_eq!(copied_lost, lost);
        }
    }
    Ok(())
}

fn trace_raw_keeps_what_was_held_at_the_open() -> Result<()> {
    pin_to(1)?;
    RFTRACE.set("buffer_size_kb", 32)?;
    Tracer::Function.start()?;
    run("tree 200")?;
    let (expected, _) = decode(&RFTRACE.open(TRACE_RAW)?)?;
    let mut file = RFTRACE.open(TRACE_RAW)?;
    assert_eq!(
        errno_of(file.read(&mut [0; PAGE_BYTES - 1])),
        Some(Errno::INVAL)
    );

    run("leaves 20000")?;
    RFTRACE.set("buffer_size_kb", 1)?;
    RFTRACE.set("current_tracer", "nop")?;
    let (events, lost) = decode(&file)?;
    assert_eq!((events.len(), lost), (1200, 0));
    assert_same(&events, &expected);
    assert_eq!(
        file.read(&mut [0; PAGE_BYTES])?,
        0,
        "it ends, and does not wait"
    );
    Ok(())
}
