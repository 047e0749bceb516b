// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Trace events: the words of `set_event`, and the text.

use rftrace_core::config::{events::EventSet, input::InputError};
use rftrace_format::event::EventId;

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
