// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Nested writers and concurrent readers, simulated on one thread.
//!
//! Every access to a ring's word is a step. At chosen steps the access waits while something else
//! runs to its end: more writers, as in an interrupt, or a reader, as on another CPU.

use super::*;
use crate::util::local::stepping;
use proptest::{prelude::*, test_runner::RngSeed};
use rftrace_format::{
    clock::Timestamp,
    page::{Decoder, Page},
    record::{self, Body, Call, FunctionId, Task, TIME_SPAN},
};
use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, VecDeque},
    rc::Rc,
};

const LONG_KIND: u8 = 63;
const NANOSECOND_TICKS: Timebase = Timebase {
    scale: 1 << 32,
    offset: 0,
};

type TestRing = Ring<Vec<Local64>>;

#[derive(Clone, Copy, Debug)]
enum Action {
    /// This many records of this many words.
    Write(usize, usize),
    Read,
    /// These cannot happen inside a writer.
    Switch,
    /// One record about a task that is not running.
    WriteForNext,
    Idle,
    Resize(usize),
    Clear,
    Restart,
}

struct Machine {
    ring: RefCell<Rc<TestRing>>,
    policy: Policy,
    /// Each action runs so many steps after the one before it began.
    interruptions: RefCell<VecDeque<(usize, Action)>>,
    clock: Cell<u64>,
    pid: Cell<u32>,
    /// The length, last stamp and pid of each record, by its id.
    written: RefCell<HashMap<u32, (usize, u64, u32)>>,
    next_id: Cell<u32>,
    reader: RefCell<Reader>,
}

#[derive(Default)]
struct Reader {
    consumer: Consumer,
    cleared: u64,
    received: u64,
    lost: u64,
    latest: u64,
}

struct Writer<'a>(&'a Machine, u32, usize);

impl EventSource for Writer<'_> {
    fn stamp(&self) -> Timestamp {
        let Self(machine, id, words) = *self;
        let now = machine.clock.get() + 1;
        machine.clock.set(now);
        let facts = (words, now, machine.pid.get());
        machine.written.borrow_mut().insert(id, facts);
        Timestamp::ticks(now)
    }

    fn task_hash(&self) -> u64 {
        self.0.pid.get().into()
    }

    fn task(&self) -> Task {
        Task {
            pid: self.0.pid.get(),
            ..Task::default()
        }
    }
}

/// Writes for the task that the next switch brings.
struct WriterForNext<'a>(Writer<'a>);

impl EventSource for WriterForNext<'_> {
    const IS_RUNNING: bool = false;

    fn stamp(&self) -> Timestamp {
        let Self(writer @ Writer(machine, id, _)) = self;
        let stamp = writer.stamp();
        machine.written.borrow_mut().get_mut(id).unwrap().2 += 1;
        stamp
    }

    fn task_hash(&self) -> u64 {
        self.0.task_hash() + 1
    }

    fn task(&self) -> Task {
        Task {
            pid: self.0.task().pid + 1,
            ..Task::default()
        }
    }
}

fn new_ring(slots: usize) -> Rc<TestRing> {
    let words = (0..slots * PAGE_WORDS).map(|_| Local64::new(0)).collect();
    Rc::new(Ring::new(words, 0, NANOSECOND_TICKS).unwrap())
}

impl Machine {
    fn new(slots: usize, policy: Policy) -> Rc<Self> {
        let ring = new_ring(slots);
        ring.set_policy(policy);
        Rc::new(Self {
            ring: RefCell::new(ring),
            policy,
            interruptions: RefCell::default(),
            clock: Cell::new(0),
            pid: Cell::new(1),
            written: RefCell::default(),
            next_id: Cell::new(0),
            reader: RefCell::default(),
        })
    }

    fn ring(&self) -> Rc<TestRing> {
        self.ring.borrow().clone()
    }

    /// Returns whether every interruption had its turn.
    fn run(self: &Rc<Self>, actions: &[Action], interruptions: &[(usize, Action)]) -> bool {
        self.interruptions
            .replace(interruptions.iter().copied().collect());
        stepping::with_hook(&|| self.step(), || {
            actions.iter().for_each(|&action| self.perform(action))
        });
        self.interruptions.take().is_empty()
    }

    fn step(&self) {
        let mut interruptions = self.interruptions.borrow_mut();
        match interruptions.front_mut() {
            Some((0, _)) => {
                let (_, action) = interruptions.pop_front().unwrap();
                drop(interruptions);
                self.perform(action);
            }
            Some((steps, _)) => *steps -= 1,
            None => {}
        }
    }

    fn perform(&self, action: Action) {
        match action {
            Action::Write(count, words) => (0..count).for_each(|_| self.write(words)),
            Action::Switch => self.pid.set(self.pid.get() + 1),
            Action::WriteForNext => {
                let id = self.next_id.replace(self.next_id.get() + 4);
                let record = [record::long_header(LONG_KIND, 2, true), id.into()];
                self.ring()
                    .append(&WriterForNext(Writer(self, id, 2)), &record);
            }
            Action::Idle => self.clock.set(self.clock.get() + 3 * TIME_SPAN - 7),
            // Readers take turns.
            _ if self.reader.try_borrow_mut().is_err() => {}
            Action::Read => self.read(&mut self.reader.borrow_mut()),
            Action::Resize(slots) => {
                let reader = self.reader.borrow_mut();
                let old = self.ring.replace(new_ring(slots));
                self.ring().adopt(&old, &reader.consumer.cursor());
                self.ring().set_policy(self.policy);
            }
            Action::Clear | Action::Restart => {
                let mut reader = self.reader.borrow_mut();
                if matches!(action, Action::Restart) {
                    self.ring().restart();
                    reader.consumer.catch_up(&self.ring());
                } else {
                    reader.consumer.clear(&self.ring());
                }
                // Only the ring knows how many of the interrupting writers came first.
                let cursor = reader.consumer.cursor();
                (reader.cleared, reader.received, reader.lost) = (cursor.accounted(), 0, 0);
            }
        }
    }

    fn write(&self, words: usize) {
        let id = self.next_id.replace(self.next_id.get() + 4);
        let (ring, writer) = (self.ring(), Writer(self, id, words));
        if words == 1 {
            let function = FunctionId::new(id);
            let mut event = record::entry(Call { function, depth: 5 });
            if !ring.try_append(&writer, &mut event) {
                ring.append(&writer, &event);
            }
        } else {
            let mut record = vec![u64::from(id); words];
            record[0] = record::long_header(LONG_KIND, words as u16, true);
            ring.append(&writer, &record);
        }
    }

    fn read(&self, reader: &mut Reader) {
        let (ring, mut page) = (self.ring(), [0; PAGE_WORDS]);
        let (end, mut cursor) = (ring.end(), reader.consumer.cursor());
        while cursor.take_page(&ring, &end, &mut page) {
            self.check_page(reader, &page);
            reader.consumer.advance(&ring, cursor);
        }
        reader.consumer.advance(&ring, cursor);
    }

    fn check_page(&self, reader: &mut Reader, page: &Page) {
        let mut decoder = Decoder::new(page).unwrap();
        reader.lost += decoder.header().lost;
        while let Some(event) = decoder.next(page).unwrap() {
            let id = match event.body {
                Body::Entry(Call { function, depth: 5 }) => function.bits(),
                Body::Unknown { kind, .. } if kind == LONG_KIND => {
                    page[decoder.offset() - 1] as u32
                }
                other => panic!("never written: {other:?}"),
            };
            let facts = self.written.borrow_mut().remove(&id);
            let (words, time, pid) = facts.expect("read twice, or never written");
            let payload = &page[decoder.offset() + 1 - words..decoder.offset()];
            assert!(payload.iter().all(|&word| word == u64::from(id)), "torn");
            assert_eq!((event.time, event.task.pid), (time, pid));
            assert!(reader.latest < time, "out of order");
            reader.latest = time;
            reader.received += 1;
        }
    }

    /// Checks the account before and after reading the rest, and returns it.
    fn settle(&self) -> Stats {
        let (ring, reader) = (self.ring(), &mut *self.reader.borrow_mut());
        let written = u64::from(self.next_id.get() / 4) - reader.cleared;
        let before = reader.consumer.stats(&ring, &ring.end());
        let sum = before.entries + before.overrun + before.missed.dropped + before.read;
        assert_eq!(sum, written);

        self.read(reader);
        assert_eq!(reader.received, before.read + before.entries);
        assert_eq!(reader.lost, before.overrun + before.missed.dropped);
        let after = reader.consumer.stats(&ring, &ring.end());
        assert_eq!((after.entries, after.bytes), (0, 0));
        assert_eq!(
            (after.read, after.overrun),
            (reader.received, before.overrun)
        );
        assert!(!reader.consumer.cursor().is_behind(&ring.end()));
        after
    }
}

const BLOCK: Action = Action::Write(1, MAX_RECORD_WORDS);

/// Runs `check` for an event that is interrupted at each step, by something that is interrupted at
/// each of its first steps, from positions around the end of a block.
fn at_every_step(slots: usize, policy: Policy, nested: &[Action], check: impl Fn(&Stats)) {
    let mut runs = 0;
    for (room, switches) in [(0, false), (1, false), (2, false), (6, true), (7, true)] {
        for (&interrupt, &nmi) in nested
            .iter()
            .flat_map(|a| nested.iter().map(move |b| (a, b)))
        {
            'outer: for outer_step in 0.. {
                for inner_step in 0..45 {
                    let machine = Machine::new(slots, policy);
                    machine.run(&[Action::Write(1, MAX_RECORD_WORDS - room)], &[]);
                    if switches {
                        machine.perform(Action::Switch);
                    }
                    let interruptions = [(outer_step, interrupt), (inner_step, nmi)];
                    let ran_all = machine.run(&[Action::Write(1, 1)], &interruptions);
                    machine.run(&[Action::Write(2, 1)], &[]);
                    check(&machine.settle());
                    runs += 1;
                    match (ran_all, inner_step) {
                        (false, 0) => break 'outer,
                        (false, _) => break,
                        _ => {}
                    }
                }
            }
        }
    }
    assert!(runs > 10_000, "only {runs} schedules ran");
}

#[test]
fn nested_writers_lose_nothing_while_there_is_room() {
    let nested = [Action::Write(1, 1), Action::Write(1, 9), Action::Read];
    at_every_step(4, Policy::Drop, &nested, |stats| {
        assert_eq!((stats.overrun, stats.missed.dropped), (0, 0));
    });
}

#[test]
fn a_record_for_another_task_never_takes_over_the_running_ones() {
    let event = Action::Write(1, 1);
    for after in [
        [event, Action::Switch, event],
        [Action::Switch, event, event],
    ] {
        for step in 0.. {
            let machine = Machine::new(2, Policy::Drop);
            machine.run(&[event], &[]);
            let was_interrupted = machine.run(&[Action::WriteForNext], &[(step, event)]);
            machine.run(&after, &[]);
            machine.settle();
            if !was_interrupted {
                assert!(step > 10);
                break;
            }
        }
    }
}

#[test]
fn nested_writers_never_lap_the_writer_they_interrupted() {
    let lapped = Cell::new(0);
    let nested = [Action::Write(1, 1), Action::Write(3, 300)];
    at_every_step(2, Policy::Overwrite, &nested, |stats| {
        assert_eq!(stats.missed.dropped, stats.missed.lapped);
        lapped.set(lapped.get() + stats.missed.lapped);
    });
    assert!(lapped.get() > 0);
}

#[test]
fn a_reader_that_is_overtaken_at_any_step_counts_the_block_as_lost() {
    for step in 0.. {
        let machine = Machine::new(2, Policy::Overwrite);
        machine.run(&[Action::Write(400, 1)], &[]);
        let was_overtaken = machine.run(&[Action::Read], &[(step, Action::Write(2, 300))]);
        machine.settle();
        if !was_overtaken {
            assert!(step > 400);
            break;
        }
    }
}

#[test]
fn overwriting_keeps_the_newest_and_dropping_the_oldest() {
    for (policy, lost_first) in [(Policy::Overwrite, true), (Policy::Drop, false)] {
        let machine = Machine::new(3, policy);
        machine.run(&[BLOCK; 10], &[]);
        let stats = machine.settle();
        let lost = (stats.overrun, stats.missed.dropped);
        assert_eq!(lost, if lost_first { (7, 0) } else { (0, 7) });
        assert_eq!(machine.written.borrow().contains_key(&0), lost_first);
    }
}

#[test]
fn a_ring_holds_the_size_that_it_was_made_for() {
    for kilobytes in [1, 4, 63, 64] {
        for extra in [0, 1, 250, 501, 502] {
            let machine = Machine::new(slots_for(kilobytes * 1024), Policy::Overwrite);
            machine.run(&[Action::Write(3 * kilobytes * 128 + extra, 1)], &[]);
            assert!(machine.settle().read >= kilobytes as u64 * 128);
        }
    }
}

#[test]
fn a_restart_makes_room_at_once_and_clears_only_what_came_before_it() {
    let machine = Machine::new(3, Policy::Drop);
    machine.run(&[BLOCK; 5], &[]);
    machine.ring().restart();
    machine.run(&[BLOCK; 2], &[]);
    let mut reader = machine.reader.borrow_mut();
    reader.consumer.catch_up(&machine.ring());
    reader.cleared = 5;
    drop(reader);
    let stats = machine.settle();
    assert_eq!((stats.read, stats.overrun, stats.missed.dropped), (2, 0, 0));
}

#[test]
fn a_record_longer_than_a_block_is_dropped() {
    let machine = Machine::new(2, Policy::Overwrite);
    machine.run(&[Action::Write(1, MAX_RECORD_WORDS + 1), BLOCK], &[]);
    let stats = machine.settle();
    assert_eq!((stats.read, stats.missed.dropped), (1, 1));
}

#[test]
fn counts_stay_exact_past_32_bits() {
    let machine = Machine::new(2, Policy::Overwrite);
    let (ring, start) = (machine.ring(), (5 << 32) - 700);
    let head = Head::new(start as u32, 0, SEALED);
    ring.head.set(head.0);
    ring.commit.set(head.0);
    ring.recent_events.set(start);
    machine.reader.borrow_mut().consumer.clear(&ring);
    machine.run(&[Action::Write(3000, 1)], &[]);
    assert!(machine.settle().overrun > 0);
    assert_eq!(ring.end().events, start + 3000);
}

fn write() -> impl Strategy<Value = Action> {
    prop_oneof![
        (1..600_usize).prop_map(|count| Action::Write(count, 1)),
        (1..6_usize, 2..=MAX_RECORD_WORDS).prop_map(|(count, words)| Action::Write(count, words)),
    ]
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        8 => write(),
        3 => Just(Action::Read),
        2 => Just(Action::Switch),
        1 => Just(Action::Idle),
        1 => (2..6_usize).prop_map(Action::Resize),
        1 => Just(Action::Clear),
        1 => Just(Action::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_event_is_read_whole_and_in_order_or_counted(
        slots in 2..6_usize,
        policy in prop_oneof![Just(Policy::Overwrite), Just(Policy::Drop)],
        actions in prop::collection::vec(action(), 1..30),
        interruptions in prop::collection::vec(
            (prop_oneof![0..30_usize, 0..3000_usize], prop_oneof![write(), Just(Action::Read)]),
            0..30,
        ),
    ) {
        let machine = Machine::new(slots, policy);
        machine.run(&actions, &interruptions);
        machine.settle();
    }
}
