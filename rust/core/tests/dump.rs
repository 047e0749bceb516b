// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ring's newest events, and the dump that is made of them.

mod support;

use rftrace_core::{
    config::settings::Tracer,
    probe::ring::{Consumer, Policy},
    read::text::{
        dump::{Dump, Source},
        Names,
    },
    symbols::table::SymbolTable,
    util::local::Local64,
};
use rftrace_format::{
    context::Context,
    record::FunctionId,
    storage::{Heap, NoMemory},
};
use std::{ops::Range, sync::Arc};
use support::{marker, ring, table, task, At, TableNames, TestRing};

struct Rings(Vec<Arc<TestRing>>, SymbolTable<Heap>);

impl Source for Rings {
    type Storage = Heap;
    type Words = Vec<Local64>;

    fn rings(&self) -> impl Iterator<Item = Arc<TestRing>> {
        self.0.iter().cloned()
    }

    fn names(&self) -> Result<impl Names, NoMemory> {
        Ok(TableNames(&self.1))
    }

    fn open_calls(&self) -> impl Iterator<Item = FunctionId> {
        [].into_iter()
    }

    fn stack<'a>(&self, _: &'a mut [u64]) -> (&'a [u64], Context) {
        (&[], Context::default())
    }
}

/// Each event is a marker with its number.
fn write(ring: &TestRing, numbers: Range<u64>) {
    for number in numbers {
        let text = format!("<{}:{number}>", ring.cpu());
        let event = marker(Context::default(), text.as_bytes());
        ring.append(&At::new(number * 1000, 7), &event);
    }
}

/// After a crash on CPU 0.
fn dump(rings: &[Arc<TestRing>], max_bytes: usize) -> String {
    let dump = Dump {
        id: 1,
        instance: Some(b"a\nb"),
        tracer: Some(Tracer::FunctionGraph),
        cause: "an oops",
        task: task(7, b"task"),
        cpu: 0,
        time: 0,
        last_cpu: 99,
        has_every_cpu: true,
        has_backfill: false,
        calibration: Default::default(),
    };
    let mut text = String::new();
    dump.print(
        &Rings(rings.into(), table([])),
        max_bytes,
        |number, line| {
            assert_eq!(number as usize, text.lines().count() + 1);
            let line = std::str::from_utf8(line).unwrap();
            text += &format!("[12345.678901] rftrace: 0001.{number:04} {line}\n");
        },
    );
    assert!(text.ends_with(" # end of the dump\n"), "{text}");
    text
}

fn numbers(text: &str, cpu: u16) -> Vec<u64> {
    let start = format!("<{cpu}:");
    let number = |rest: &str| rest.split('>').next().unwrap().parse().unwrap();
    text.split(&start).skip(1).map(number).collect()
}

#[test]
fn the_newest_events_fill_the_room_and_the_rest_are_counted() {
    for (written, max_bytes) in [(5000, 0), (5000, 1000), (5000, 20_000), (331, 30_000)] {
        let ring = ring(4, 0, Policy::Overwrite);
        write(&ring, 0..written);
        let text = dump(&[ring], max_bytes);
        let shown = numbers(&text, 0);
        let left_out = written - shown.len() as u64;
        assert_eq!(shown, Vec::from_iter(left_out..written));
        assert!(text.contains(&format!("left out: {left_out} earlier events")));
        assert!((max_bytes * 3 / 4..=max_bytes.max(300)).contains(&text.len()));
        assert!(!text.contains("LOST") && text.contains("instance a\\x0ab ("));
    }
}

#[test]
fn all_that_a_ring_holds_can_be_dumped() {
    let ring = ring(2, 0, Policy::Overwrite);
    write(&ring, 0..5000);
    let held = Consumer::default().stats(&ring, &ring.end()).entries;
    let shown = numbers(&dump(&[ring], 1 << 20), 0);
    assert_eq!(shown, Vec::from_iter(5000 - held..5000));
}

#[test]
fn busy_cpus_do_not_crowd_out_the_one_that_has_crashed() {
    let rings = Vec::from_iter((0..20).map(|cpu| ring(4, cpu, Policy::Overwrite)));
    write(&rings[0], 0..1000);
    rings[1..].iter().for_each(|ring| write(ring, 1000..2000));
    let text = dump(&rings, 64 << 10);
    assert!(numbers(&text, 0).len() > text.lines().count() / 2);
    assert!((1..20).all(|cpu| numbers(&text, cpu).last() == Some(&1999)));
}

#[test]
fn consumed_events_are_dumped_and_cleared_ones_are_not() {
    let (ring, mut consumer) = (ring(4, 0, Policy::Overwrite), Consumer::default());
    let shown = |ring: &Arc<TestRing>| {
        let text = dump(&[ring.clone()], 64 << 10);
        assert!(!text.contains("left out"), "{text}");
        numbers(&text, 0)
    };
    write(&ring, 0..200);
    consumer.clear(&ring);
    assert_eq!(shown(&ring), []);

    write(&ring, 200..203);
    let resized = Arc::new(support::closed_ring(8, 0));
    resized.adopt(&ring, &consumer.cursor());
    assert_eq!(shown(&resized), [200, 201, 202]);

    let mut cursor = consumer.cursor();
    while cursor.take_page(&ring, &ring.end(), &mut [0; 512]) {}
    consumer.advance(&ring, cursor);
    assert_eq!(shown(&ring), [200, 201, 202]);

    ring.restart();
    write(&ring, 203..204);
    assert_eq!(shown(&ring), [203]);
}

#[test]
fn a_full_ring_that_drops_says_that_the_newest_are_lost() {
    let ring = ring(2, 0, Policy::Drop);
    write(&ring, 0..1000);
    let text = dump(&[ring], 4000);
    let lost = 999 - numbers(&text, 0).last().unwrap();
    assert!(
        text.contains(&format!("CPU:0 [LOST {lost} EVENTS]")),
        "{text}"
    );
}
