// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The small protocols by which one CPU shows another a few words: flags, clocks, counts and notes.

use crate::{during, sim::Machine, size, spawn, support::call, views};
use rftrace_core::{
    probe::{
        clock::{ClockState, Clocks, LocalClock},
        depth::Generation,
        flags::{AtomicFlags, TraceFlags},
        hot_counters::{HotCounters, WORDS_PER_CPU},
        shadow_stack::Level,
        unreturned::{erase_label, Labels},
    },
    util::{
        bitmap::Bitmap,
        local::{Local64, LocalOps},
        seqcount::SeqCount,
    },
};
use rftrace_format::clock::Timebase;
use std::sync::Arc;

fn zeros(length: usize) -> Vec<Local64> {
    (0..length).map(|_| Local64::new(0)).collect()
}

/// Everything that `look` can return on one CPU, while another runs `change`.
fn seen_during<S: 'static, T: Ord + Send + 'static>(
    make: fn() -> S,
    change: fn(&S),
    look: fn(&S) -> T,
) -> Vec<T> {
    views(move || during(&Arc::new(make()), change, look))
}

#[test]
fn a_sequence_count_passes_no_half_of_a_write() {
    let seen = seen_during(
        <(SeqCount, [Local64; 2])>::default,
        |(count, words)| count.write(|| words.iter().for_each(|word| word.local_set(1))),
        |(count, words)| count.read(|_| words.each_ref().map(Local64::local_read)),
    );
    assert_eq!(seen, [None, Some([0, 0]), Some([1, 1])]);
}

#[test]
fn a_filters_flag_comes_after_its_members() {
    let seen = seen_during(
        || (AtomicFlags::default(), Bitmap::new(zeros(1))),
        |(flags, pids)| {
            pids.set(5, true);
            flags.set_planned(TraceFlags::THREADS);
        },
        |(flags, pids)| {
            flags
                .get()
                .has(TraceFlags::THREADS)
                .then(|| pids.contains(5))
        },
    );
    assert_eq!(seen, [None, Some(true)]);
}

/// A machine whose counter stands at 1000.
#[derive(Clone, Copy)]
struct Stopped;

impl Clocks for Stopped {
    fn tsc(self) -> u64 {
        1000
    }

    fn tsc_is_unstable(self) -> bool {
        false
    }

    fn local(self) -> u64 {
        unreachable!("the counter is trusted")
    }

    fn global(self) -> u64 {
        unreachable!("the counter is trusted")
    }
}

struct Instance(ClockState, AtomicFlags);

impl Instance {
    const OLD_TIME: u64 = 5000;
    const NEW_TIME: u64 = 5007;

    fn new() -> Self {
        let timebase = Timebase::through(1 << 32, Stopped.tsc(), Self::OLD_TIME);
        Self(ClockState::new(timebase, 0), AtomicFlags::default())
    }

    fn clock(&self) -> LocalClock<'_, Stopped> {
        LocalClock {
            clocks: Stopped,
            state: &self.0,
            flags: &self.1,
        }
    }

    fn begin_change(&self) {
        let timebase = Timebase::through(2 << 32, Stopped.tsc(), Self::NEW_TIME);
        self.clock().begin_change(timebase);
    }
}

#[test]
fn a_clock_has_the_old_timebase_or_the_new_as_a_change_begins() {
    let seen = seen_during(Instance::new, Instance::begin_change, |it| it.clock().now());
    assert_eq!(seen, [Instance::OLD_TIME, Instance::NEW_TIME]);
}

#[test]
fn a_clock_keeps_the_new_timebase_as_its_fast_path_opens() {
    let changing = || {
        let instance = Instance::new();
        instance.begin_change();
        instance
    };
    let seen = seen_during(
        changing,
        |it| it.clock().finish_change(),
        |it| it.clock().now(),
    );
    assert_eq!(seen, [Instance::NEW_TIME]);
}

#[test]
fn a_hot_functions_later_calls_never_show_without_its_slow_one() {
    let seen = seen_during(
        || HotCounters::new(zeros(WORDS_PER_CPU)),
        |all| {
            let counters = all.of(0).unwrap();
            counters.begin(call(1, 0), 7, Level::Task, || 0);
            counters.end(call(1, 0), 7, 1_000_000);
            counters.count(call(1, 0).function);
        },
        |all| {
            let mut seen = (0, false);
            let counters = all.of(0).unwrap();
            let result = counters.try_for_each(|_, usage| {
                seen = (usage.calls, usage.slow_calls > 0);
                Ok::<_, ()>(())
            });
            result.map(|()| seen).unwrap()
        },
    );
    assert!(
        seen.contains(&(2, true)) && !seen.contains(&(2, false)),
        "{seen:?}"
    );
}

#[test]
fn a_running_tasks_note_is_found_whole_or_not_at_all() {
    fn labels() -> Labels {
        Labels::new(Generation::new(1), 7)
    }
    let seen = seen_during(
        || zeros(3),
        |words| {
            let note = [10, 11, labels().of(call(1, 0))];
            words
                .iter()
                .zip(note)
                .for_each(|(word, value)| word.set(value));
            erase_label(&words[2]);
            // The kernel pushes another frame.
            words[..2].iter().for_each(|word| word.local_set(99));
        },
        |words| {
            labels()
                .find(words)
                .next()
                .map(|it| (it.start.0, it.tracing))
        },
    );
    assert_eq!(seen, [None, Some((10, 11))]);
}

#[test]
fn a_tree_is_counted_as_kept_only_when_it_is_stored() {
    let seen = seen_during(
        || Machine::new(size(2)),
        |machine| machine.capture_task().leaf(1, 20),
        |machine| {
            let kept = machine.capture_stats.counts(Some(0)).kept;
            (kept > 0).then(|| machine.stored_trees.local_read())
        },
    );
    assert_eq!(seen, [None, Some(1)]);
}

#[test]
fn a_reset_of_the_capture_counts_never_takes_them_below_zero() {
    let seen = views(|| {
        let machine = Arc::new(Machine::new(size(2)));
        let reset = spawn(&machine, |machine| machine.capture_stats.reset(Some(0)));
        let call = |machine: &Machine| machine.capture_task().leaf(1, 20);
        let calls = during(&machine, call, |it| it.capture_stats.counts(Some(0)).calls);
        reset.join().unwrap();
        calls
    });
    assert_eq!(seen, [0, 1]);
}
