// SPDX-License-Identifier: MIT OR Apache-2.0

//! A wait names its waker and the holder of its lock.

use crate::script::Script;
use rftrace_format::{
    account::Sleep,
    record::{self, Call, CallerId},
    sched::{Interrupt, TaskIds},
    tree::{call_word, Cell, Part},
    wait::{Holder, Lock, Thread, Waker, Who, MAX_CALLERS, WAKER_WORDS},
};

fn thread(name: &str, pid: u32, local_thread: u32) -> Thread {
    let mut words = record::marker_payload(name.as_bytes());
    Thread {
        name: [(); 2].map(|()| words.next().unwrap_or(0)),
        pid,
        ids: TaskIds {
            local_thread,
            ..TaskIds::default()
        },
    }
}

fn task(name: &str, pid: u32) -> Who {
    Who::Task(thread(name, pid, 0))
}

fn holder(lock: Lock, readers: u32, thread: Option<Thread>) -> Cell {
    let holder = Holder {
        lock,
        readers,
        thread,
    };
    holder.encode()
}

/// Each call on the `stack` is the last instruction of its function. `?` has no symbol.
fn waker(script: &mut Script, who: Who, stack: &str) -> [u64; WAKER_WORDS] {
    let mut callers = [CallerId::new(0); MAX_CALLERS];
    for (id, name) in callers.iter_mut().zip(stack.split_whitespace()) {
        *id = CallerId::new(match name {
            "?" => 0x7000_0000,
            _ => script.id(name).bits() + 64,
        });
    }
    Waker { who, callers }.encode()
}

/// Task 7 is blocked from `start` for so many microseconds, and then runnable for one.
fn wait(
    script: &mut Script,
    (start, blocked): (u32, u32),
    held: Option<Cell>,
    who: Who,
    stack: &str,
) {
    script.add(&format!("{start} block"));
    held.inspect(|&cell| script.record(&record::holder(cell)));
    script.add(&format!("@9 {}", start + blocked));
    let waker = waker(script, who, stack);
    script.record(&record::wakeup(7, matches!(who, Who::Interrupt(_)), &waker));
    script.add(&format!("@7 {} in", start + blocked + 1));
}

/// What `replay` says of one wait after its times.
fn cause(held: Option<Cell>, who: Who, stack: &str) -> String {
    let mut script = Script::new("0 f{");
    wait(&mut script, (1, 5), held, who, stack);
    script.add("10 }");
    let tree = script.trace().tree("");
    let rest = tree.strip_prefix("f(); /* blocked 5.000 us, runnable 1.000 us; ");
    rest.and_then(|it| it.strip_suffix(" */"))
        .expect(&tree)
        .into()
}

#[test]
fn the_wakers_function_is_the_first_that_does_more_than_wake() {
    let queue = "try_to_wake_up autoremove_wake_function __wake_up_common.isra.0 __wake_up";
    for (who, stack, expected) in [
        (
            task("jbd2/vda-8", 114),
            &*format!("{queue} commit kthread"),
            "jbd2/vda-8-114 in commit",
        ),
        (
            task("a", 9),
            "try_to_wake_up complete complete_walk",
            "a-9 in complete_walk",
        ),
        (task("a", 9), queue, "a-9"),
        (task("a", 9), "try_to_wake_up ? kthread", "a-9"),
        (Who::Task(thread("a", 9, 2)), "", "a-2"),
        (
            Who::Interrupt(Some(Interrupt::Device(24))),
            "complete end_io",
            "irq 24 in end_io",
        ),
        (Who::Interrupt(None), "", "an interrupt"),
        (
            task("victim", 9),
            "try_to_wake_up __irq_exit_rcu",
            "an interrupt in __irq_exit_rcu",
        ),
    ] {
        assert_eq!(cause(None, who, stack), format!("woken by {expected}"));
    }
}

#[test]
fn a_holder_is_named_as_far_as_it_is_known() {
    let db = Some(thread("db", 12, 0));
    for (cell, expected) in [
        (holder(Lock::Mutex, 0, db), "mutex held by db-12"),
        (
            holder(Lock::RtMutex, 0, None),
            "rt_mutex held by a task that has exited",
        ),
        (holder(Lock::Rwsem, 1, db), "rwsem held by the reader db-12"),
        (
            holder(Lock::Rwsem, 3, db),
            "rwsem held by 3 readers, among them db-12",
        ),
        (holder(Lock::Other, 2, None), "lock held by 2 readers"),
    ] {
        assert_eq!(
            cause(Some(cell), task("a", 9), ""),
            format!("{expected}; woken by a-9")
        );
    }
}

#[test]
fn names_of_other_tasks_stay_text() {
    let evil = thread("\x1b[2J\n", 12, 0);
    let text = cause(
        Some(holder(Lock::Mutex, 0, Some(evil))),
        Who::Task(evil),
        "",
    );
    assert_eq!(text.matches("[2J").count(), 2, "{text}");
    assert!(!text.contains(['\x1b', '\n']), "{text}");
}

#[test]
fn folded_waits_keep_the_cause_of_the_longest() {
    let held = Some(holder(Lock::Mutex, 0, Some(thread("db", 12, 0))));
    let folded = |waits: [(u32, Option<Cell>, &str); 2]| {
        let mut script = Script::new("0 outer{");
        for (start, (blocked, held, name)) in [10, 30].into_iter().zip(waits) {
            script.add(&format!("{start} f{{"));
            wait(&mut script, (start, blocked), held, task(name, 9), "g");
            script.add("}");
        }
        script.add("}");
        let tree = script.trace().tree("");
        let (_, rest) = tree
            .split_once("blocked 7.000 us, runnable 2.000 us; ")
            .expect(&tree);
        rest.split(" */").next().unwrap().to_owned()
    };
    assert_eq!(
        folded([(2, held, "a"), (5, held, "a")]),
        "mutex held by db-12; woken by a-9 in g"
    );
    assert_eq!(
        folded([(2, held, "a"), (5, None, "b")]),
        "woken by b-9 in g and others"
    );
    assert_eq!(
        folded([(5, held, "a"), (2, None, "a")]),
        "mutex held by db-12 in the longest wait; woken by a-9 in g"
    );
}

#[test]
fn a_cause_does_not_pass_to_the_next_wait() {
    let mut script = Script::new("0 f{");
    wait(
        &mut script,
        (1, 5),
        Some(holder(Lock::Mutex, 0, None)),
        task("a", 9),
        "",
    );
    script.add("10 } g{ block 12 @9 wake:7 @7 in } h{ preempt 15 in }");
    let tree = script.trace().tree("");
    let later = "\ng(); /* blocked 2.000 us */\nh(); /* runnable 3.000 us */";
    assert!(tree.ends_with(later), "{tree}");
}

#[test]
fn a_task_that_is_still_blocked_has_the_latest_holder() {
    let mut script = Script::new("0 present asleep:f");
    for (words, name) in [("", "early"), ("9 last:f", "late")] {
        script.add(words);
        script.record(&record::holder(holder(
            Lock::Mutex,
            0,
            Some(thread(name, 12, 0)),
        )));
    }
    let tree = script.trace().tree("");
    assert!(
        tree.ends_with("blocked 9.000 us; mutex held by late-12 */"),
        "{tree}"
    );
}

#[test]
fn a_captured_tree_has_the_cause_after_its_wait() {
    let mut script = Script::new("sched 20");
    let call = |script: &mut Script, name, depth, start, duration| {
        let function = script.id(name);
        [call_word(Call { function, depth }), start, duration, 0]
    };
    let wait = |start, blocked| {
        Cell::wait(
            2,
            start,
            Sleep {
                blocked,
                runnable: 0,
            },
        )
        .0
    };
    let cells = [
        &call(&mut script, "root", 0, 0, 9000)[..],
        &call(&mut script, "f", 1, 0, 2000),
        &wait(0, 2000),
        &call(&mut script, "g", 1, 2000, 5000),
        &wait(2000, 5000),
        &holder(Lock::Rwsem, 0, Some(thread("db", 12, 0))).0,
        &waker(&mut script, task("db", 12), "rwsem_wake up_write store"),
    ]
    .concat();
    let (first, total) = (0, cells.len() as u32 / 4);
    let prefix = record::tree_part_prefix(Part { first, total }, cells.len() as u16);
    script.record(&[&prefix[..], &cells].concat());
    assert_eq!(
        script.trace().tree(""),
        "root() {\n  f(); /* blocked 2.000 us */\n  \
         g(); /* blocked 5.000 us; rwsem held by db-12; woken by db-12 in store */\n} /* root */"
    );
}
