// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the graph tracer keeps for each task: its depth and its clocks.

use rftrace_core::{
    config::pids::{task_slot, task_slots, PID_LIMIT},
    probe::{
        depth::Generation,
        overhead::TracingClocks,
        sleep::{SleepClocks, Start},
    },
    util::local::Local64,
};
use rftrace_format::cost::FRACTION_BITS;

#[test]
fn a_tracing_clock_knows_only_its_own_readings() {
    let clocks = TracingClocks::new(Vec::from_iter((0..24).map(|_| Local64::new(u64::MAX - 9))));
    let [own, other] = [1, 2].map(|pid| clocks.of(pid, 0).unwrap());
    let earlier = own.read();
    own.advance(30 << FRACTION_BITS);
    assert_eq!(own.since(earlier, 2 << FRACTION_BITS), Some(32));
    assert_eq!(other.since(earlier, 0), None);
}

#[test]
fn a_task_leaves_its_root_when_that_returns() {
    let generation = Generation::new(0);
    let mut state = generation.unpack(generation.tag(5), 0, 5);
    (state.root_level, state.root_is_in_irq, state.in_notrace) = (3, true, true);
    assert_eq!(generation.unpack(generation.pack(state), 0, 5), state);
    state.return_to(3);
    assert_eq!((state.root_level, state.in_notrace), (3, false));
    state.return_to(2);
    assert_eq!(generation.pack(state), generation.tag(2));
}

#[test]
fn a_tasks_clock_stops_while_it_is_off_its_cpu() {
    let words = (0..task_slots(2)).map(|_| Local64::new(0));
    let clocks = SleepClocks::new(words.collect::<Vec<_>>());
    let start = |pid, cpu| Start::new(clocks.running_time(pid, cpu, 100), 1, true);
    let (task, idle, other_idle) = (start(7, 0), start(0, 0), start(0, 1));
    let elapsed =
        |start: Start, pid, cpu, now| start.elapsed(clocks.running_time(pid, cpu, now), 1);

    clocks.switch(0, 7, 0, 130);
    assert_eq!(elapsed(task, 7, 0, 135), Some(30));
    clocks.switch(1, 0, 7, 1000);
    assert_eq!(elapsed(task, 7, 1, 1005), Some(35));
    assert_eq!(elapsed(idle, 0, 0, 1005), Some(905));
    assert_eq!(elapsed(other_idle, 0, 1, 1005), Some(900));
    assert_eq!((task.elapsed(200, 2), task.elapsed(99, 1)), (None, Some(0)));
}

#[test]
fn a_tasks_word_means_nothing_to_another_generation() {
    let (old, new) = (Generation::new(1000), Generation::new(1001));
    assert_eq!(old.unpack(old.tag(7), 0, 9).depth, 7);
    assert_eq!(old.unpack(old.tag(7), 0, 3).depth, 3);
    for left_behind in [old.tag(7), 0, 7, 0xffff_8880_0000_0007] {
        let mut state = new.unpack(left_behind, 40, 9);
        assert_eq!((state.depth, state.take_new_overruns(40)), (0, 0));
        let mut state = new.unpack(new.pack(state), 45, 9);
        assert_eq!(
            (state.take_new_overruns(45), state.take_new_overruns(45)),
            (5, 0)
        );
    }
}

#[test]
fn tasks_have_words_of_their_own_and_neighbours_share_no_cache_line() {
    let idle = || (0..4).map(|cpu| task_slot(0, cpu));
    let mut is_taken = vec![false; task_slots(4)];
    for slot in idle().chain((1..PID_LIMIT).map(|pid| task_slot(pid, 0))) {
        assert!(!std::mem::replace(&mut is_taken[slot], true), "{slot}");
    }
    for first in [1, 500_000, PID_LIMIT - 50_000] {
        let slots = idle().chain((first..first + 50_000).map(|pid| task_slot(pid, 0)));
        let lines = std::collections::HashSet::<_>::from_iter(slots.map(|slot| slot / 8));
        assert_eq!(lines.len(), 50_004);
    }
}
