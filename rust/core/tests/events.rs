// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Trace events: the words of `set_event`, and the text.

mod support;

use rftrace_core::{
    config::{events::EventSet, input::InputError},
    probe::ring::Policy,
    read::text::Layout,
};
use rftrace_format::{
    context::Context,
    event::{EventId, Fields, TaskFields, TaskState},
    record,
};
use support::{object, options, ring, style, table, task, At, TEXT};

/// A kernel without the tracepoints of system vectors.
fn available() -> EventSet {
    EventId::all()
        .filter(|event| event.system() != "irq_vectors")
        .collect()
}

fn enabled(words: &str) -> Result<EventSet, InputError> {
    let mut set = EventSet::default();
    for word in words.split(' ') {
        set.apply(word.as_bytes(), available())?;
    }
    Ok(set)
}

#[test]
fn words_select_events_as_in_ftrace() {
    let wakeups = "sched_waking sched_wakeup sched_wakeup_new";
    for (words, expected) in [
        ("sched_wakeup", "sched_wakeup"),
        ("sched:sched_wakeup nmi", "sched_wakeup nmi_handler"),
        ("*:softirq_exit :sched_switch", "sched_switch softirq_exit"),
        ("sched:* !sched_switch", wakeups),
        ("*:* !irq: !nmi !sched:sched_switch", wakeups),
        ("sched !:", ""),
    ] {
        let names = Vec::from_iter(enabled(words).unwrap().iter().map(EventId::name));
        assert_eq!(names.join(" "), expected, "{words}");
    }
    assert_eq!(enabled("*:*"), Ok(available()));
}

#[test]
fn a_word_that_selects_nothing_is_refused() {
    for word in [
        "*",
        "!",
        "sched_*",
        "irq:sched_switch",
        "!nope",
        "local_timer_entry",
        "*:mod:ext4",
    ] {
        assert_eq!(
            enabled(word),
            Err(InputError::NotListedIn("available_events")),
            "{word}"
        );
    }
}

#[test]
fn an_enable_file_tells_all_from_some_and_none() {
    let set = enabled("sched softirq_entry").unwrap();
    let summary = |system| set.summary(enabled(system).unwrap());
    assert_eq!(["sched", "irq", "nmi"].map(summary), ['1', 'X', '0']);
}

fn text(name: &str, fields: Fields, layout: Layout) -> String {
    let id = EventId::all().find(|id| id.name() == name).unwrap();
    let context = Context {
        count: Context::NO_PREEMPT_RESCHED | 2,
        flags: 0,
    };
    let ring = ring(2, 1, Policy::Drop);
    ring.append(
        &At::new(5000, 7),
        record::trace_event(id, context, &fields, &mut [0; 11]),
    );
    let table = table([object("mod", TEXT, &["notrace_handler"])]);
    support::text(&[ring], &table, style(layout, options("")))
}

#[test]
fn each_class_has_ftraces_text_and_no_name_forges_a_line() {
    let task = |name: &[u8], pid, priority| TaskFields {
        name: task(0, name).name,
        pid,
        priority,
    };
    let (prev, next) = (task(b"cat\0old", 7, 120), task(b"a\nb", 8, -1));
    let (state, name) = (TaskState::PREEMPTED, [u64::from_le_bytes(*b"12345678"); 8]);
    for (event, fields, expected) in [
        (
            "sched_switch",
            Fields::Switch { prev, state, next },
            r"prev_comm=cat prev_pid=7 prev_prio=120 prev_state=R+ ==> next_comm=a\x0ab next_pid=8 next_prio=-1",
        ),
        (
            "sched_waking",
            Fields::Wakeup {
                task: prev,
                target_cpu: 1,
            },
            "comm=cat pid=7 prio=120 target_cpu=001",
        ),
        (
            "irq_handler_entry",
            Fields::IrqEntry { irq: 4, name },
            &format!("irq=4 name={}", "12345678".repeat(8)),
        ),
        (
            "irq_handler_exit",
            Fields::IrqExit {
                irq: 4,
                is_handled: false,
            },
            "irq=4 ret=unhandled",
        ),
        ("softirq_entry", Fields::Softirq(9), "vec=9 [action=RCU]"),
        ("local_timer_exit", Fields::Vector(236), "vector=236"),
        (
            "nmi_handler",
            Fields::Nmi {
                handler: TEXT,
                nanoseconds: 50,
                handled: 1,
            },
            "notrace_handler [mod]() delta_ns: 50 handled: 1",
        ),
    ] {
        assert_eq!(
            text(event, fields, Layout::Flat),
            format!("            task-7       [001] d..2.     0.000005: {event}: {expected}\n")
        );
        assert_eq!(
            text(event, fields, Layout::Graph),
            format!(" 1)               |  /* {event}: {expected} */\n")
        );
    }
}
