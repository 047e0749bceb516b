// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `function` tracer's records, from their encoding to their text.

mod support;

use rftrace_core::{
    clock::{Stamp, Timebase},
    context::Context,
    depth::Generation,
    record::{self, Hit},
    ring::{Missed, Policy, Stats},
    table::caller_id,
    text::{self, Layout},
};
use support::{call, object, printed, ring, rows, table, task, timeline, At, TEXT};

const PLAIN: Context = Context {
    count: Context::NO_PREEMPT_RESCHED,
    flags: Context::IRQS_ON,
};

fn lines(events: &[(At, Context)]) -> String {
    let ring = ring(2, 1, Policy::Drop);
    for (at, context) in events {
        let hit = Hit {
            function: call(0, 0).function,
            caller: caller_id(TEXT + 0x55),
            context: *context,
        };
        ring.append(at, &record::function(hit));
    }
    let table = table([object("mod", TEXT, &["callee", "notrace_caller"])]);
    support::text(&rows(&mut timeline(&[ring], false)), &table)
}

#[test]
fn a_line_has_ftraces_layout() {
    assert_eq!(
        lines(&[
            (At::new(12_345_678_500, 112), PLAIN),
            (At::new(1 << 60, 0), PLAIN)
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
        (PLAIN.count | 2, 0, "d..2."),
        (PLAIN.count | 0x200, PLAIN.flags | 3, "b...3"),
        (PLAIN.count | 0x3ff, Context::NEED_RESCHED, "Dnsf."),
        (
            PLAIN.count | 0x0100_0100,
            Context::NEED_RESCHED_LAZY,
            "dlH..",
        ),
        (PLAIN.count | 0x00ff_0000, PLAIN.flags | resched, ".b..."),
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
    let at = At(Stamp::ticks(1), task(1, b"a\n\x1b[m\xc3\xa9\xc2\x85\xff"));
    let text = lines(&[(at, PLAIN)]);
    assert!(
        text.starts_with("a\\x0a\\x1b[m\u{e9}\\xc2\\x85\\xff-1 "),
        "{text}"
    );
    assert_eq!(text.lines().count(), 1);
}

#[test]
fn a_change_of_clock_or_of_name_shows_at_the_next_event() {
    let renamed = At(Stamp::nanoseconds(4000), task(1, b"renamed"));
    let changed_clock = At(Stamp::nanoseconds(2000), task(1, b"task"));
    let text = lines(&[
        (At::new(1000, 1), PLAIN),
        (changed_clock, PLAIN),
        (renamed, PLAIN),
    ]);
    let fields = |line: &str| format!("{} {}", line[..18].trim(), &line[41..49]);
    let seen: Vec<_> = text.lines().map(fields).collect();
    assert_eq!(
        seen,
        ["task-1 0.000001", "task-1 0.000002", "renamed-1 0.000004"]
    );
}

#[test]
fn ticks_convert_within_a_part_per_billion_after_a_year() {
    let (year, start) = (365 * 86_400_u64, 987_654_321_987);
    let timebase = Timebase::new(2_893_202.try_into().unwrap(), start, 5);
    assert_eq!(timebase.nanoseconds(Stamp::ticks(start)), 5);
    let later = timebase.nanoseconds(Stamp::ticks(start + year * 2_893_202_000));
    assert!(later.abs_diff(year * 1_000_000_000) <= year);
}

#[test]
fn the_header_tells_of_losses_only_when_there_are_some() {
    let header = |stats| printed(|out| text::header(out, "function", Layout::Flat, &stats, 2));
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
fn a_tasks_word_means_nothing_to_another_generation() {
    let (old, new) = (Generation::new(1000), Generation::new(1001));
    assert_eq!(old.unpack(old.plain(7), 0, 9).depth, 7);
    assert_eq!(old.unpack(old.plain(7), 0, 3).depth, 3);
    for left_behind in [old.plain(7), 0, 7, 0xffff_8880_0000_0007] {
        let mut state = new.unpack(left_behind, 40, 9);
        assert_eq!((state.depth, state.report(40)), (0, 0));
        let mut state = new.unpack(new.pack(state), 45, 9);
        assert_eq!((state.report(45), state.report(45)), (5, 0));
    }
}
