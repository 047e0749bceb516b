// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Pairing entries with exits, and the text of the result.

mod support;

use proptest::{prelude::*, test_runner::RngSeed};
use rftrace_core::{
    probe::{
        overhead::{Calibration, Costs},
        ring::{Consumer, Policy, MAX_RECORD_WORDS},
    },
    read::{
        cpu_iter::CpuIter,
        text::Layout,
        trace_iter::{LineKind, TraceIterator},
    },
};
use rftrace_format::{
    context::Context,
    cost::{Cost, FRACTION_BITS},
    record::{self, Outcome, Task},
};
use std::{collections::HashMap, sync::Arc};
use support::{call, lines, merge, next_line, object, ring, table, task, At, TestRing, TEXT};

const OUTER: u32 = 0;
const INNER: u32 = 1;
const IRQ: u32 = 2;

struct Machine {
    rings: Vec<Arc<TestRing>>,
    tasks: HashMap<u32, (usize, Task)>,
}

impl Machine {
    fn new(slots: usize, policy: Policy) -> Self {
        Self {
            rings: (0..3).map(|cpu| ring(slots, cpu, policy)).collect(),
            tasks: HashMap::new(),
        }
    }

    fn write(&mut self, (cpu, pid, time): (usize, u32, u64), record: &[u64]) {
        let (last_cpu, task) = self
            .tasks
            .entry(pid)
            .or_insert((cpu, task(pid, b"a-long-name")));
        task.migrations += u32::from(pid != 0 && *last_cpu != cpu);
        *last_cpu = cpu;
        self.rings[cpu].append(&At(At::new(time, pid).0, *task), record);
    }

    fn enter(&mut self, place: (usize, u32, u64), function: u32, depth: u32) {
        self.write(place, &record::entry(call(function, depth)));
    }

    fn leave(&mut self, place: (usize, u32, u64), function: u32, depth: u32) {
        self.write(place, &record::exit(call(function, depth)));
    }

    fn finish(&mut self, place: (usize, u32, u64), function: u32, depth: u32, outcome: Outcome) {
        self.write(
            place,
            record::returned(call(function, depth), outcome, &mut [0; 5]),
        );
    }

    fn text(&self) -> String {
        self.text_with("")
    }

    fn text_with(&self, options: &str) -> String {
        let table = table([object("", TEXT, &["outer", "inner", "irq"])]);
        support::text(
            &self.rings,
            &table,
            support::style(Layout::Graph, support::options(options)),
        )
    }
}

#[test]
fn calls_nest_and_leaves_fold() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 1000), OUTER, 0);
    machine.enter((0, 7, 2000), INNER, 1);
    machine.leave((0, 7, 2412), INNER, 1);
    machine.write((0, 7, 3000), &record::skipped(9));
    machine.leave((0, 7, 13_706), OUTER, 0);
    assert_eq!(
        machine.text(),
        " 0)               |  outer() {
 0)   0.412 us    |    inner();
CPU:0 [SKIPPED 9 CALLS: RETURN STACK FULL]
 0) + 12.706 us   |  }
"
    );
}

#[test]
fn options_choose_the_columns() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 1_999), OUTER, 0);
    machine.write((0, 7, 2_000), &support::marker(Context::default(), b"hi\n"));
    machine.leave((0, 7, 21_999), OUTER, 0);
    for (options, expected) in [
        ("nofuncgraph-cpu nofuncgraph-duration funcgraph-tail", "outer() {\n/* hi */\n} /* outer */\n"),
        (
            "nofuncgraph-overhead",
            " 0)               |  outer() {\n 0)               |  /* hi */\n 0)   20.000 us   |  }\n",
        ),
        (
            "funcgraph-abstime funcgraph-proc nofuncgraph-duration",
            "    0.000001 |   0)   a-long--7    | outer() {
    0.000002 |   0)   a-long--7    | /* hi */
    0.000021 |   0)   a-long--7    | }
",
        ),
    ] {
        assert_eq!(machine.text_with(options), expected);
    }
}

#[test]
fn the_latency_format_shows_the_flags_that_were_recorded() {
    let context = |depth| Context {
        count: Context::NO_PREEMPT_RESCHED | depth,
        flags: 0,
    };
    let entry = record::entry_with_context(call(INNER, 1), None, context(1), &mut [0; 9]).to_vec();
    let exit = |function, depth, count| {
        let (call, outcome) = (call(function, depth), Outcome::default());
        record::return_with_context(call, outcome, context(count), &mut [0; 6]).to_vec()
    };
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 1000), OUTER, 0);
    machine.write((0, 7, 2000), &entry);
    machine.write((0, 7, 3000), &exit(INNER, 1, 2));
    machine.write((0, 7, 4000), &support::marker(context(3), b"hi"));
    machine.write((0, 7, 5000), &exit(OUTER, 0, 4));
    assert_eq!(
        machine.text_with("latency-format funcgraph-args"),
        " 0)  ????? |               |  outer() {
 0)  d..1. |   1.000 us    |    inner();
 0)  d..3. |               |  /* hi */
 0)  d..4. |   4.000 us    |  }
"
    );
}

#[test]
fn a_return_brings_its_value_and_its_own_duration() {
    let outcome = |value, duration| Outcome {
        value,
        duration,
        overhead: None,
        is_unwound: false,
    };
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 0), OUTER, 0);
    for (value, duration) in [
        (0xffff_fffb, None),
        (-4095_i64 as u64, Some(300)),
        (-4096_i64 as u64, None),
    ] {
        machine.enter((0, 7, 1000), INNER, 1);
        machine.finish((0, 7, 2000), INNER, 1, outcome(Some(value), duration));
    }
    machine.finish((0, 7, 3000), IRQ, 1, outcome(None, Some(5000)));
    machine.finish((0, 7, 4000), OUTER, 0, outcome(Some(0), None));
    assert_eq!(
        machine.text_with("funcgraph-retval nofuncgraph-cpu"),
        "              |  outer() {
  1.000 us    |    inner(); /* ret=-5 */
  0.300 us    |    inner(); /* ret=-4095 */
  1.000 us    |    inner(); /* ret=0xfffffffffffff000 */
  5.000 us    |    } /* irq */
  4.000 us    |  } /* outer ret=0x0 */
"
    );
    assert!(machine
        .text_with("funcgraph-retval funcgraph-retval-hex")
        .contains("ret=0xfffffffb "));
    assert!(!machine.text().contains("ret="));
}

#[test]
fn an_overestimated_cost_makes_no_call_shorter_than_its_children() {
    for (outside, expected) in [(10, [95, 100]), (500, [95, 95])] {
        let mut machine = Machine::new(2, Policy::Drop);
        machine.enter((0, 1, 1000), OUTER, 0);
        machine.enter((0, 1, 1010), INNER, 1);
        machine.leave((0, 1, 1110), INNER, 1);
        machine.leave((0, 1, 1120), OUTER, 0);
        let call = Cost {
            inside: 5 << FRACTION_BITS,
            outside: outside << FRACTION_BITS,
        };
        let mut merged = merge(&machine.rings, true);
        merged.costs = Some(Costs::new(Calibration {
            call,
            ..Calibration::default()
        }));
        let durations = lines(&mut merged)
            .into_iter()
            .filter_map(|line| match line.kind {
                LineKind::Leaf(_, outcome) | LineKind::Close { outcome, .. } => outcome.duration,
                _ => None,
            });
        assert_eq!(Vec::from_iter(durations), expected);
    }
}

#[test]
fn durations_have_ftraces_marks_and_digits() {
    for (nanoseconds, expected) in [
        (7, "  0.007 us    "),
        (10_000, "  10.000 us   "),
        (10_001, "+ 10.001 us   "),
        (123_456, "! 123.456 us  "),
        (1_234_567, "# 1234.567 us "),
        (12_345_678, "* 12345.67 us "),
        (123_456_789, "@ 123456.7 us "),
        (1_234_567_890, "$ 1234567 us  "),
        (7_200_000_000_123, "$ 7200000000 us "),
    ] {
        let mut machine = Machine::new(2, Policy::Drop);
        machine.enter((1, 7, 5), INNER, 0);
        machine.leave((1, 7, 5 + nanoseconds), INNER, 0);
        assert_eq!(machine.text(), format!(" 1) {expected}|  inner();\n"));
    }
}

#[test]
fn a_call_that_migrates_pairs_across_cpus_and_names_its_brace() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((1, 0, 500), OUTER, 0);
    machine.enter((0, 0, 600), OUTER, 0);
    machine.enter((0, 1234, 1000), INNER, 0);
    machine.leave((1, 1234, 4000), INNER, 0);
    machine.leave((0, 0, 5000), OUTER, 0);
    assert_eq!(
        machine.text(),
        " 1)               |  outer() {
 0)               |  outer() {
 ------------------------------------------
 0)    <idle>-0    =>  a-long--1234 
 ------------------------------------------

 0)               |  inner() {
 ------------------------------------------
 1)    <idle>-0    =>  a-long--1234 
 ------------------------------------------

 1)   3.000 us    |  } /* inner */
 ------------------------------------------
 0)  a-long--1234  =>    <idle>-0   
 ------------------------------------------

 0)   4.400 us    |  } /* outer */
"
    );
}

#[test]
fn an_interrupt_inside_the_tracer_is_shown_at_its_true_depth() {
    let mut machine = Machine::new(2, Policy::Drop);
    let mut time = 0;
    // Each interrupt arrives after the depth has risen for `inner`, or before it has fallen.
    for (is_entry, function, depth) in [
        (true, OUTER, 0),
        (true, IRQ, 2),
        (true, INNER, 3),
        (false, INNER, 3),
        (false, IRQ, 2),
        (true, INNER, 1),
        (false, INNER, 1),
        (false, OUTER, 0),
        (true, IRQ, 1),
        (false, IRQ, 1),
    ] {
        time += 1000;
        let write = if is_entry {
            Machine::enter
        } else {
            Machine::leave
        };
        write(&mut machine, (0, 7, time), function, depth);
    }
    assert_eq!(
        machine.text(),
        " 0)               |  outer() {
 0)               |    irq() {
 0)   1.000 us    |      inner();
 0)   3.000 us    |    }
 0)   1.000 us    |    inner();
 0)   7.000 us    |  }
 0)   1.000 us    |  irq();
"
    );
}

#[test]
fn an_exit_whose_entry_was_overwritten_has_a_name_and_a_depth_but_no_duration() {
    let mut machine = Machine::new(2, Policy::Overwrite);
    machine.enter((0, 7, 1), OUTER, 2);
    for time in 1..1000 {
        machine.enter((0, 7, 2 * time), INNER, 3);
        machine.leave((0, 7, 2 * time + 1), INNER, 3);
    }
    machine.leave((0, 7, 5000), OUTER, 2);
    let text = machine.text();
    let gap = format!("CPU:0 [LOST {} EVENTS]", 2 * MAX_RECORD_WORDS);
    assert_eq!(text.lines().next(), Some(&*gap));
    assert!(text.ends_with(" 0)               |      } /* outer */\n"));
}

#[test]
fn another_cpus_losses_leave_the_durations_of_a_task_that_stayed_put() {
    let mut machine = Machine::new(2, Policy::Overwrite);
    machine.enter((0, 7, 1), OUTER, 0);
    machine.enter((0, 7, 2), INNER, 1);
    machine.leave((0, 7, 3), INNER, 1);
    (10..2000).for_each(|time| machine.enter((1, 8, time), INNER, 0));
    machine.leave((0, 7, 3001), OUTER, 0);
    assert!(machine.text().ends_with(" 0)   3.000 us    |  }\n"));
}

#[test]
fn one_cpus_view_does_not_pair_across_an_absence() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 1), OUTER, 0);
    machine.leave((1, 7, 2), OUTER, 0);
    machine.enter((1, 7, 3), OUTER, 0);
    machine.leave((0, 7, 4), OUTER, 0);
    let lines = lines(&mut merge(&machine.rings[..1], false));
    assert!(matches!(lines[0].kind, LineKind::Open(_)));
    assert!(matches!(
        lines[1].kind,
        LineKind::Close {
            outcome: Outcome { duration: None, .. },
            ..
        }
    ));
}

#[test]
fn a_level_whose_exit_is_on_another_cpu_is_not_empty() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 1), INNER, 1);
    machine.leave((0, 7, 2), INNER, 1);
    machine.leave((1, 7, 3), OUTER, 0);
    machine.enter((0, 7, 4), OUTER, 0);
    assert!(machine
        .text()
        .starts_with(" 0)   0.001 us    |    inner();\n"));
}

#[test]
fn a_call_does_not_pair_across_what_was_cleared_on_another_cpu() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 1), OUTER, 0);
    machine.leave((1, 7, 2), OUTER, 0);
    machine.enter((1, 7, 3), OUTER, 0);
    machine.leave((0, 7, 4), OUTER, 0);
    let mut cleared = Consumer::default();
    cleared.clear(&machine.rings[1]);
    let cpus = [(Consumer::default(), 0), (cleared, 5)]
        .into_iter()
        .zip(&machine.rings);
    let cpus = cpus.map(|((consumer, at), ring)| {
        CpuIter::new(ring.clone(), consumer.cursor(), at, 9).unwrap()
    });
    let last = lines(&mut TraceIterator::new(cpus.collect(), true).unwrap())
        .pop()
        .unwrap();
    assert!(matches!(last.kind, LineKind::Close { outcome, .. } if outcome.duration.is_none()));
}

#[test]
fn a_task_that_takes_over_a_pid_does_not_inherit_its_calls() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.enter((0, 7, 1), OUTER, 0);
    machine.tasks.get_mut(&7).unwrap().1.migrations =
        Task::first_migration_count(0xffff_8880_0123_4000);
    machine.leave((0, 7, 4), OUTER, 0);
    assert!(machine
        .text()
        .ends_with(" 0)               |  } /* outer */\n"));
}

#[test]
fn a_sleeper_is_remembered_through_more_tasks_than_a_reader_keeps() {
    let mut machine = Machine::new(1000, Policy::Drop);
    machine.enter((0, 7, 1), OUTER, 0);
    for pid in 100..50_000 {
        machine.enter((0, pid, pid.into()), INNER, 0);
        machine.leave((0, pid, pid.into()), INNER, 0);
    }
    machine.leave((0, 7, 60_001), OUTER, 0);
    let last = lines(&mut merge(&machine.rings, true)).pop().unwrap();
    assert!(matches!(
        last.kind,
        LineKind::Close {
            outcome: Outcome {
                duration: Some(60_000),
                ..
            },
            ..
        }
    ));
}

#[test]
fn a_live_reader_holds_back_what_is_past_its_horizon() {
    let mut machine = Machine::new(2, Policy::Drop);
    machine.leave((1, 7, 900), OUTER, 0);
    let mut merged = merge(&machine.rings, true);
    assert_eq!(next_line(&mut merged, 899), None);
    assert_eq!(next_line(&mut merged, 900).unwrap().time, 900);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Tasks call one function recursively and migrate, so any wrong pairing would look plausible.
    #[test]
    fn no_duration_is_wrong_whatever_is_lost(
        slots in prop_oneof![2..4_usize, Just(200)],
        policy in prop_oneof![Just(Policy::Overwrite), Just(Policy::Drop)],
        bursts in prop::collection::vec((0..3_usize, 1..4_u32, 1..400_u64, any::<u64>(), 0..8), 1..60),
    ) {
        let mut machine = Machine::new(slots, policy);
        let mut reader = merge(&machine.rings, true);
        let mut consumers = [Consumer::default(); 3];
        let (mut time, mut shown) = (0, Vec::new());
        let mut stacks: HashMap<u32, Vec<u64>> = HashMap::new();
        let mut starts = HashMap::new();
        let last = bursts.len() - 1;

        for (index, (cpu, pid, events, choices, reads)) in bursts.into_iter().enumerate() {
            let stack = stacks.entry(pid).or_default();
            for event in 0..events {
                time += 1;
                if stack.is_empty() || (stack.len() < 6 && (choices >> (event % 64)) & 1 == 1) {
                    machine.enter((cpu, pid, time), INNER, stack.len() as u32);
                    stack.push(time);
                } else {
                    starts.insert(time, (stack.pop().unwrap(), stack.len() as u32));
                    machine.leave((cpu, pid, time), INNER, stack.len() as u32);
                }
            }
            if reads == 0 || index == last {
                for (cpu, iter) in reader.cpus_mut().iter_mut().enumerate() {
                    iter.resume(machine.rings[cpu].clone(), consumers[cpu].cursor(), time);
                }
                shown.extend(lines(&mut reader));
                for (cpu, iter) in reader.cpus_mut().iter().enumerate() {
                    consumers[cpu].advance(&machine.rings[cpu], iter.cursor());
                }
            }
        }

        let (mut events, mut lost, mut unpaired) = (0, 0, 0);
        for line in shown {
            match line.kind {
                LineKind::Lost(count) => lost += count,
                LineKind::Open(_) => events += 1,
                LineKind::Leaf(call, Outcome { duration, .. }) => {
                    let duration = duration.unwrap();
                    prop_assert_eq!(starts[&(line.time + duration)], (line.time, call.depth));
                    events += 2;
                }
                LineKind::Close { call, outcome: Outcome { duration, .. }, .. } => {
                    let (start, depth) = starts[&line.time];
                    prop_assert_eq!(call.depth, depth);
                    prop_assert!(duration.is_none_or(|duration| duration == line.time - start));
                    unpaired += u64::from(duration.is_none());
                    events += 1;
                }
                other => panic!("never written: {other:?}"),
            }
        }
        prop_assert_eq!(events + lost, time);
        prop_assert!(lost > 0 || unpaired == 0);
    }
}
