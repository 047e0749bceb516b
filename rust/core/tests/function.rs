// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `function` tracer's records, from their encoding to their text.

mod support;

use rftrace_core::{
    probe::ring::{Missed, Policy, Stats},
    read::text::{Header, Layout, Style},
};
use rftrace_format::{
    address::caller_id,
    clock::Timestamp,
    context::Context,
    record::{self, FunctionEvent},
};
use support::{call, marker, object, options, printed, ring, style, table, task, At, TEXT};

const IN_TASK: Context = Context {
    count: Context::NO_PREEMPT_RESCHED,
    flags: Context::IRQS_ON,
};

fn call_from(offset: u64, context: Context) -> Vec<u64> {
    let (function, caller) = (call(0, 0).function, caller_id(TEXT + offset));
    record::function(FunctionEvent {
        function,
        caller,
        context,
    })
    .into()
}

fn text_of(records: &[(At, Vec<u64>)], words: &str) -> String {
    let ring = ring(3, 1, Policy::Drop);
    records
        .iter()
        .for_each(|(at, record)| ring.append(at, record));
    let table = table([object("mod", TEXT, &["callee", "notrace_caller"])]);
    support::text(&[ring], &table, style(Layout::Flat, options(words)))
}

fn lines(events: &[(At, Context)]) -> String {
    let records = events
        .iter()
        .map(|&(at, context)| (at, call_from(0x55, context)));
    text_of(&records.collect::<Vec<_>>(), "")
}

#[test]
fn options_change_the_line() {
    let stack = [&record::stack_prefix(IN_TASK, 2)[..], &[TEXT + 9, 1]].concat();
    let records = [call_from(0x55, IN_TASK), stack].map(|record| (At::new(0, 1), record));
    assert_eq!(
        text_of(&records, "sym-offset noirq-info"),
        "            task-1       [001]      0.000000: callee+0x4/0x40 [mod] <-notrace_caller+0x15/0x40 [mod]
            task-1       [001]      0.000000: <stack trace>
 => callee+0x9/0x40 [mod]
 => ?
"
    );
    assert!(text_of(&records[..1], "noprint-parent").ends_with(": callee\n"));
}

#[test]
fn only_equal_calls_of_one_task_fold() {
    let records = [(1, 0x55), (1, 0x55), (1, 0x55), (2, 0x55), (2, 0x56)]
        .into_iter()
        .zip(1..);
    let records =
        records.map(|((pid, from), time)| (At::new(time * 1000, pid), call_from(from, IN_TASK)));
    assert_eq!(
        text_of(
            &records.collect::<Vec<_>>(),
            "func-no-repeats noprint-parent"
        ),
        "            task-1       [001] .....     0.000001: callee
            task-1       [001] .....     0.000003: callee (repeats: 2, last_ts:     0.000003)
            task-2       [001] .....     0.000004: callee
            task-2       [001] .....     0.000005: callee
"
    );
}

#[test]
fn a_marker_is_one_line_whatever_it_holds() {
    let text = |bytes: &[u8]| text_of(&[(At::new(0, 1), marker(IN_TASK, bytes))], "").split_off(71);
    assert_eq!(
        text("1234567\u{20ac}\n\0x\n".as_bytes()),
        "1234567\u{20ac}\\x0a\\x00x\n"
    );
    assert_eq!(text(b"\n"), "\n");
    assert_eq!(text(&[1; 3992]), "\\x01".repeat(3992) + "\n");
}

#[test]
fn a_line_has_ftraces_layout() {
    assert_eq!(
        lines(&[
            (At::new(12_345_678_500, 112), IN_TASK),
            (At::new(1 << 60, 0), IN_TASK)
        ]),
        "            task-112     [001] .....    12.345679: callee <-notrace_caller
          <idle>-0       [001] ..... 1152921504.606847: callee <-notrace_caller
"
    );
}

#[test]
fn every_flag_survives_the_record() {
    let resched = Context::NEED_RESCHED | Context::NEED_RESCHED_LAZY;
    for (count, flags, column) in [
        (IN_TASK.count | 2, 0, "d..2."),
        (IN_TASK.count | 0x200, IN_TASK.flags | 3, "b...3"),
        (IN_TASK.count | 0x3ff, Context::NEED_RESCHED, "Dnsf."),
        (
            IN_TASK.count | 0x0100_0100,
            Context::NEED_RESCHED_LAZY,
            "dlH..",
        ),
        (
            IN_TASK.count | 0x00ff_0000,
            IN_TASK.flags | resched,
            ".b...",
        ),
        (0x0100_0000, 0, "dph.."),
        (0x1100_0000, Context::NEED_RESCHED, "dNZ.."),
        (0x8000_0000, Context::NEED_RESCHED_LAZY, "dLz.."),
        (10, resched | 15, "dB.af"),
    ] {
        let line = lines(&[(At::new(1, 1), Context { count, flags })]);
        assert_eq!(&line[31..36], column);
        assert!(line.ends_with(": callee <-notrace_caller\n"));
    }
}

#[test]
fn a_tasks_name_cannot_forge_a_line() {
    let at = At(
        Timestamp::ticks(1),
        task(1, b"a\n\x1b[m\xc3\xa9\xc2\x85\xff"),
    );
    let text = lines(&[(at, IN_TASK)]);
    assert!(
        text.starts_with("a\\x0a\\x1b[m\u{e9}\\xc2\\x85\\xff-1 "),
        "{text}"
    );
    assert_eq!(text.lines().count(), 1);
}

#[test]
fn a_change_of_clock_or_of_name_shows_at_the_next_event() {
    let renamed = At(Timestamp::nanoseconds(4000), task(1, b"renamed"));
    let changed_clock = At(Timestamp::nanoseconds(2000), task(1, b"task"));
    let text = lines(&[
        (At::new(1000, 1), IN_TASK),
        (changed_clock, IN_TASK),
        (renamed, IN_TASK),
    ]);
    let fields = |line: &str| format!("{} {}", line[..18].trim(), &line[41..49]);
    let seen: Vec<_> = text.lines().map(fields).collect();
    assert_eq!(
        seen,
        ["task-1 0.000001", "task-1 0.000002", "renamed-1 0.000004"]
    );
}

#[test]
fn the_header_tells_of_losses_only_when_there_are_some() {
    let header = |stats| {
        let header = Header {
            tracer: "function",
            notices: "",
            stats,
            online_cpus: 2,
            kernel_release: "7.3",
        };
        printed(|out| header.print(out, &style(Layout::Flat, options(""))))
    };
    let mut stats = Stats {
        entries: 5,
        ..Stats::default()
    };
    let expected = "# tracer: function\n#\n# entries-in-buffer/entries-written: 5/5   #P:2\n#\n#  ";
    assert!(header(stats).starts_with(expected));

    stats.overrun = 10;
    stats.missed = Missed {
        dropped: 3,
        lapped: 1,
        skipped: 4,
    };
    assert!(header(stats).starts_with(
        "# tracer: function
#
# lost events: 13 (overwritten: 10, dropped: 3)
# calls skipped by a full return stack: 4
#
# entries-in-buffer/entries-written: 5/15   #P:2
"
    ));
}

#[test]
fn the_latency_format_counts_from_the_clear_and_marks_delays_across_cpus() {
    let rings = [0, 1].map(|cpu| ring(2, cpu, Policy::Drop));
    let renamed = At(Timestamp::ticks(12_400), task(7, b"a-long-name"));
    rings[0].append(&At::new(2000, 1), &call_from(0x55, IN_TASK));
    rings[1].append(&renamed, &marker(IN_TASK, b"first"));
    rings[1].append(&At::new(22_900, 1), &marker(IN_TASK, b"second"));
    rings[0].append(&At::new(20_000_000, 0), &call_from(0x55, IN_TASK));
    let style = Style {
        cleared_at: 1000,
        ..style(Layout::Flat, options("latency-format noprint-parent"))
    };
    assert_eq!(
        support::text(&rings, &table([object("", TEXT, &["callee"])]), style),
        "    task-1         0.....    1us : callee
a-long-n-7         1.....   11us+: tracing_mark_write: first
    task-1         1.....   22us*: tracing_mark_write: second
  <idle>-0         0..... 19999us : callee
"
    );
}
