// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The account of time in the shadow stacks, as the call graph shows it.

#[path = "call_graph/capacity.rs"]
mod capacity;
#[path = "call_graph/raw.rs"]
mod raw;
mod sim;
mod support;

use rftrace_core::{
    probe::{
        overhead::Calibration,
        shadow_stack::{Level, Verdict},
    },
    read::call_graph::Label,
};
use rftrace_format::{
    cost::{Cost, FRACTION_BITS},
    sched::{Interrupt, RunState},
};
use sim::{id, Machine, Size, Task, NET_RX, ROOMY, TIMER};

#[test]
fn percentiles_are_within_a_tenth() {
    for scale in [1, 7, 1000, 123_457, 1 << 30] {
        let machine = Machine::roomy();
        let task = machine.task();
        for step in 1..=1000 {
            task.leaf(1, step * scale);
        }
        let [min, median, high, max] = machine.figures(1).durations;
        assert_eq!((min, max), (scale, 1000 * scale));
        assert!(median.abs_diff(500 * scale) <= 50 * scale, "{median}");
        assert!(high.abs_diff(990 * scale) <= 99 * scale, "{high}");
    }
}

#[test]
fn a_duration_has_every_part_and_self_time_only_running() {
    let machine = Machine::roomy();
    let task = machine.task();
    task.call(1, || {
        task.run(10_000);
        task.interrupt(TIMER, || task.leaf(2, 300));
        task.call(3, || {
            task.sleep(4000, 1000, 1);
            task.leaf(4, 20);
            task.switch_out(RunState::Runnable);
            task.run(70);
            task.switch_in(0);
        })
    });
    let outer = machine.figures(1);
    assert_eq!(
        (outer.own, outer.running, outer.interrupted),
        (10_000, 10_020, 300)
    );
    assert_eq!((outer.sleep, outer.runnable), (5070, 1070));
    assert_eq!((outer.total(true), outer.durations), (15_390, [15_390; 4]));
    assert_eq!(machine.figures(3).own_sleep, 5070);
    let tree = machine.graph().tree(true).unwrap();
    let hardirq = tree
        .iter()
        .find(|it| it.label == Label::Root(Level::Hardirq));
    assert_eq!(hardirq.unwrap().figures.running, 300);
}

type Interruption = fn(&Task<'_>);

/// Each takes 600 ns, and the source of its longest part is beside it.
const INTERRUPTS: [(Interruption, Interrupt); 7] = [
    (|task| task.interrupt(TIMER, || task.run(600)), TIMER),
    (
        |task| {
            task.interrupt(TIMER, || {
                task.run(100);
                task.leaf(8, 300);
                task.leaf(8, 200);
            })
        },
        TIMER,
    ),
    (
        |task| {
            task.in_interrupt(TIMER, || {
                task.call(8, || {
                    task.run(100);
                    task.handler(TIMER, || task.leaf(9, 500));
                })
            })
        },
        TIMER,
    ),
    (
        |task| {
            task.interrupt(NET_RX, || {
                task.run(400);
                task.interrupt(TIMER, || task.run(200));
            })
        },
        NET_RX,
    ),
    (
        |task| {
            task.interrupt(NET_RX, || {
                task.call(8, || {
                    task.run(400);
                    task.interrupt(TIMER, || task.leaf(9, 200));
                })
            })
        },
        NET_RX,
    ),
    (
        |task| task.interrupt(Interrupt::Nmi, || task.run(600)),
        Interrupt::Nmi,
    ),
    (
        |task| {
            task.interrupt(Interrupt::Nmi, || {
                task.run(100);
                task.leaf(8, 500);
            })
        },
        Interrupt::Nmi,
    ),
];

#[test]
fn an_interrupt_counts_once_whatever_of_it_is_traced() {
    for (index, (interrupt, source)) in INTERRUPTS.into_iter().enumerate() {
        let machine = Machine::roomy();
        let task = machine.task();
        task.call(1, || {
            task.call(2, || {
                task.run(5000);
                interrupt(&task);
                task.run(5000);
            })
        });
        let inner = machine.figures(2);
        assert_eq!((inner.own, inner.interrupted), (10_000, 600), "{index}");
        assert_eq!(inner.interrupted_by, Some(source), "{index}");
        assert_eq!(machine.figures(1).durations, [10_600; 4], "{index}");
        assert_eq!(machine.tracker.pool().spare(), 3, "{index}");
    }
}

#[test]
fn an_interrupt_inside_any_callback_is_never_running_time() {
    for (index, (interrupt, source)) in INTERRUPTS.into_iter().enumerate() {
        for readings in 0.. {
            let machine = Machine::new(Size { chunks: 5, ..ROOMY });
            let task = machine.task();
            task.call(1, || {
                task.at_reading.set(Some((readings, interrupt)));
                task.call(2, || {
                    task.leaf(3, 70_000);
                    // Only the same or a higher level can interrupt its callbacks.
                    if source != NET_RX {
                        task.interrupt(NET_RX, || task.leaf(4, 50));
                    }
                    task.leaf(3, 70_000);
                });
                task.run(10_000);
            });
            let (outer, case) = (machine.figures(1), format!("{index} after {readings}"));
            assert_eq!((outer.own, outer.running), (10_000, 150_000), "{case}");
            assert_eq!(outer.durations[0], outer.total(true), "{case}");
            let others = if source == NET_RX { 0 } else { 50 };
            if outer.interrupted != others + 600 {
                // It came after the return, or not at all.
                assert!(outer.interrupted == others && readings > 5, "{case}");
                break;
            }
        }
    }
}

fn costly() -> Machine {
    let cost = |inside: u32, outside: u32| Cost {
        inside: inside << FRACTION_BITS,
        outside: outside << FRACTION_BITS,
    };
    let calibration = Calibration {
        call: cost(40, 60),
        slow_call: cost(90, 150),
        outermost_inside: 90 << FRACTION_BITS,
        too_deep: 25 << FRACTION_BITS,
        hidden: 30 << FRACTION_BITS,
        notrace_call: 140 << FRACTION_BITS,
        ..Calibration::default()
    };
    Machine {
        calibration,
        ..Machine::roomy()
    }
}

#[test]
fn the_cost_of_each_call_leaves_every_ancestor() {
    let machine = costly();
    let task = machine.task();
    task.max_depth.set(2);
    task.call(1, || {
        for _ in 0..1000 {
            task.run(60);
            task.call(2, || {
                task.run(40);
                task.leaf(3, 25 + 3);
            });
        }
        task.run(90);
    });
    let (outer, inner) = (machine.figures(1), machine.figures(2));
    assert_eq!((outer.durations, inner.running), ([3000; 4], 3000));
    assert_eq!((inner.tracing, outer.own_tracing), (65_000, 60_090));
    assert_eq!(outer.tracing, 125_090);
}

#[test]
fn tracing_an_interrupt_is_not_part_of_it() {
    let machine = costly();
    let task = machine.task();
    task.call(1, || {
        task.run(90 + 5000);
        task.interrupt(TIMER, || {
            task.run(150);
            task.call(2, || {
                task.run(90 + 60);
                task.leaf(3, 40 + 200);
            })
        });
    });
    let outer = machine.figures(1);
    assert_eq!((outer.running, outer.interrupted), (5000, 200));
    assert_eq!(outer.tracing, 90 + 150 + 90 + 100);
}

#[test]
fn tracing_the_calls_inside_a_context_switch_is_not_running_time() {
    let machine = costly();
    let task = machine.task();
    task.call(1, || {
        task.switch_out(RunState::Sleeping);
        task.run(60);
        task.leaf(2, 40);
        task.run(1000);
        task.switch_in(0);
        // The task before it makes the same call.
        task.run(100);
        task.run(90 + 7);
    });
    let outer = machine.figures(1);
    assert_eq!((outer.running, outer.sleep), (7, 1000));
}

#[test]
fn the_way_into_an_interrupt_and_a_preemption_is_not_running_time() {
    let machine = Machine::roomy();
    let task = machine.task();
    task.call(1, || {
        task.leaf(2, 20);
        task.run(700);
        task.interrupt(TIMER, || task.run(3000));
        task.run(700);
        task.leaf(2, 20);
        task.interrupt(TIMER, || task.run(3000));
        task.in_interrupt(TIMER, || {
            task.call(3, || {
                task.run(400);
                task.switch_out(RunState::Runnable);
                task.run(90_000);
                task.switch_in(1);
                task.run(600);
            })
        });
        task.run(5000);
        task.leaf(2, 20);
    });
    let (outer, preemption) = (machine.figures(1), machine.figures(3));
    assert_eq!((outer.own, outer.running), (0, 60));
    assert_eq!((outer.interrupted, outer.runnable), (13_400, 90_000));
    assert_eq!(outer.durations[0], outer.total(true));
    assert_eq!((preemption.running, preemption.sleep), (1000, 0));
}

#[test]
fn the_longest_measured_way_into_a_tick_is_not_running_time() {
    let machine = Machine::roomy();
    let task = machine.task();
    task.call(1, || {
        task.run(2800);
        task.interrupt(TIMER, || task.run(3000));
    });
    assert_eq!(machine.figures(1).interrupted, 5800);
}

#[test]
fn a_tick_before_a_roots_first_reading_does_not_hide_the_way_into_a_preemption() {
    let machine = Machine::roomy();
    let task = machine.task();
    task.run(1_000_000);
    let tick: Interruption = |task| task.interrupt(TIMER, || task.run(3000));
    task.at_reading.set(Some((0, tick)));
    task.call(1, || {
        task.run(2000);
        task.switch_out(RunState::Runnable);
        task.run(90_000);
        task.switch_in(0);
        task.run(2000);
        task.leaf(2, 20);
    });
    assert_eq!(machine.figures(1).running, 20);
}

#[test]
fn the_schedulers_calls_in_a_preemption_are_roots_of_their_own() {
    let machine = Machine::roomy();
    let task = machine.task();
    task.call(1, || {
        task.run(50_000);
        machine.tracker.enter_preemption(&task, &task.word);
        task.leaf(2, 400);
        task.switch_out(RunState::Runnable);
        task.leaf(3, 100);
        task.run(90_000);
        task.switch_in(1);
        task.call(4, || task.leaf(5, 600));
        machine.tracker.leave_scheduler(&task.word);
        task.leaf(6, 20);
    });
    let outer = machine.figures(1);
    assert_eq!((outer.own, outer.running), (50_000, 50_020));
    assert_eq!((outer.interrupted, outer.runnable), (1100, 90_000));
    assert_eq!(outer.durations[0], outer.total(true));
    let lines = machine.graph().tree(false).unwrap();
    let scheduler = lines
        .iter()
        .find(|it| it.label == Label::Root(Level::Preemption));
    assert_eq!(scheduler.unwrap().figures.running, 1100);
}

#[test]
fn the_time_of_hidden_calls_is_not_taken_for_the_way_into_an_interrupt() {
    let machine = Machine::roomy();
    let task = machine.task();
    task.max_depth.set(1);
    task.call(1, || {
        (0..50).for_each(|_| task.leaf(2, 20));
        task.interrupt(TIMER, || task.run(3000));
        (0..50).for_each(|_| task.leaf(2, 20));
    });
    let outer = machine.figures(1);
    assert_eq!((outer.running, outer.interrupted), (1980, 3020));
}

#[test]
fn an_interrupt_inside_a_slow_path_takes_no_cost_out_twice() {
    for verdict in [Verdict::Trace, Verdict::Notrace, Verdict::Reject] {
        for readings in 0..6 {
            let machine = costly();
            let task = machine.task();
            task.call(1, || {
                task.verdict.set(Some(verdict));
                task.at_reading.set(Some((readings, |task| {
                    task.run(700);
                    task.interrupt(TIMER, || task.run(3000));
                })));
                for _ in 0..10 {
                    let (outside, inside) = match verdict {
                        Verdict::Trace => (60, 40),
                        Verdict::Notrace => (70, 70),
                        _ => (25, 0),
                    };
                    task.run(outside);
                    task.leaf(2, inside);
                }
                task.run(90 + 5000);
            });
            let (outer, case) = (machine.figures(1), format!("{verdict:?} {readings}"));
            assert_eq!(outer.running, 5000, "{case}");
            assert!(outer.interrupted >= 3000, "{case}");
        }
    }
}

#[test]
fn an_interrupts_hidden_calls_are_taken_out_once() {
    let machine = costly();
    let task = machine.task();
    task.call(1, || {
        task.verdict.set(Some(Verdict::Reject));
        task.run(700);
        task.interrupt(TIMER, || task.leaf(2, 30 + 3000));
        task.verdict.set(None);
        task.run(60);
        task.leaf(3, 40);
        task.run(90 + 5000);
    });
    let outer = machine.figures(1);
    assert_eq!((outer.running, outer.interrupted), (5000, 3700));
}

#[test]
fn a_wait_for_the_pools_worker_is_tracing() {
    let machine = costly();
    let task = machine.task();
    task.call(1, || {
        task.run(90 + 20_000);
        task.switch_out(RunState::Runnable);
        task.run(500);
        machine.tracker.worker_switch_in(&task);
        task.run(3000);
        machine.tracker.worker_switch_out(&task, &task.word);
        task.switch_in(0);
        task.run(20_000);
    });
    let figures = machine.figures(1);
    assert_eq!((figures.running, figures.sleep), (40_000, 500));
    assert_eq!((figures.durations[0], figures.tracing), (40_500, 3090));
}

#[test]
fn an_open_sleep_counts_as_it_goes_and_only_once() {
    let machine = Machine::roomy();
    let task = machine.task();
    task.call(1, || {
        task.switch_out(RunState::Sleeping);
        task.run(100);
        task.charge_open_sleep();
        assert_eq!(machine.figures(1).sleep, 100);
        task.run(50);
        task.wake();
        task.run(20);
        task.charge_open_sleep();
        let figures = machine.figures(1);
        assert_eq!((figures.sleep, figures.runnable), (170, 20));
        assert!(!figures.has_returned);
        task.run(5);
        task.switch_in(1);
    });
    let figures = machine.figures(1);
    assert_eq!((figures.sleep, figures.runnable), (175, 25));
}

#[test]
fn a_wakeup_touches_only_its_own_sleeping_task() {
    let machine = Machine::new(Size { chunks: 1, ..ROOMY });
    let (late, other) = (machine.task(), machine.task());
    let mut stale = 0;
    late.call(1, || {
        stale = late.word.load(std::sync::atomic::Ordering::SeqCst)
    });
    other.call(2, || {
        other.switch_out(RunState::Sleeping);
        // A waker has read the first task's word before its chunk was used again.
        late.word.store(stale, std::sync::atomic::Ordering::SeqCst);
        late.wake();
        other.run(100);
        other.wake();
        other.run(10);
        other.wake();
        other.switch_in(0);
    });
    assert_eq!(machine.figures(2).runnable, 10);
}

#[test]
fn backfilled_frames_have_their_sleep_and_their_children_until_they_are_gone() {
    let machine = Machine::roomy();
    let task = machine.task();
    let backfilled = |function| machine.figures_of(Label::Backfilled(id(function), None));
    task.backfill(&[1, 2]);
    task.sleep(500, 0, 1);
    task.run(1000);
    task.interrupt(TIMER, || task.leaf(4, 9));
    assert!(machine.tracker.needs_backfill(&task.word));
    task.backfill(&[1]);
    task.leaf(3, 30);
    task.sleep(70, 0, 0);
    assert_eq!(
        (backfilled(1).total(true), backfilled(2).total(true)),
        (600, 500)
    );

    task.backfill(&[]);
    assert!(!machine.tracker.needs_backfill(&task.word));
    assert_eq!(machine.tracker.pool().spare(), 3);
}

#[test]
fn a_function_with_the_id_zero_has_its_nodes() {
    let (machine, zero) = (Machine::roomy(), sim::AT_BOUNDARY);
    let (early, late) = (machine.task(), machine.task());
    early.backfill(&[zero]);
    early.sleep(500, 0, 0);
    late.leaf(zero, 30);
    let total = |label: Label| machine.figures_of(label).total(true);
    assert_eq!(total(Label::Backfilled(id(zero), None)), 500);
    assert_eq!(total(Label::Function(id(zero), None)), 30);
}

#[test]
fn a_dead_task_gives_its_stack_back() {
    let machine = Machine::roomy();
    let (inside, backfilled, next) = (machine.task(), machine.task(), machine.task());
    backfilled.backfill(&[1]);
    backfilled.switch_out(RunState::Dead);
    inside.call(2, || {
        inside.switch_out(RunState::Dead);
        inside.leaf(3, 1);
        next.switch_out(RunState::Runnable);
        assert_eq!(machine.tracker.pool().spare(), 3);
        inside.word.store(0, std::sync::atomic::Ordering::SeqCst);
    });
}
