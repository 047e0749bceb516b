// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every lost event is counted exactly, and shown in the header, in the text and in `stats`.

use crate::support::task::Crowd;
use crate::support::*;
use rftrace_testkit::graph::Shape;
use rftrace_testkit::stats::Stats;
use rftrace_testkit::text::Losses;

tests![
    overwriting_keeps_the_newest_and_counts_the_rest,
    dropping_keeps_the_oldest_and_counts_the_rest,
    the_function_header_counts_what_was_written,
    each_cpu_reports_its_own_loss,
    truncating_clears_events_and_losses,
    the_pipe_shows_each_gap_once,
    an_exit_whose_entry_was_overwritten_has_a_name_and_no_duration,
    a_call_across_a_gap_has_no_duration,
    five_hundred_parked_threads_are_accounted_for,
];

/// Enough to overflow the smallest buffer many times.
const FLOOD: u64 = 20_000;

/// Checks that `stats`, the header and the text agree with each other and with the true count.
fn check_accounts(tracer: Tracer, calls: u64) -> Result<Stats> {
    let stats = RFTRACE.stats()?;
    assert_eq!(stats.seen(), tracer.events(calls), "{tracer:?}: {stats:?}");
    assert!(stats.commit_overrun <= stats.dropped, "{stats:?}");
    let expected = EventCounts {
        shown: stats.entries,
        lost: stats.lost(),
        header: Losses {
            overwritten: stats.overrun,
            dropped: stats.dropped,
            skipped: 0,
        },
    };
    assert_eq!(tracer.count_events(&RFTRACE.read("trace")?)?, expected);
    Ok(stats)
}

/// Makes a million calls into the smallest buffer, the first `wl_spin` and the last `wl_recurse`.
/// Returns the stats, and the first and last lines below the header.
fn flood(tracer: Tracer) -> Result<(Stats, String, String)> {
    RFTRACE.set("buffer_size_kb", 1)?;
    tracer.start()?;
    ["spin 0", "leaves 999998", "recurse 1"]
        .into_iter()
        .try_for_each(run)?;
    let mut lines = RFTRACE.lines("trace")?;
    lines.retain(|line| !line.starts_with('#'));
    let (first, last) = (lines[0].clone(), lines[lines.len() - 1].clone());
    Ok((check_accounts(tracer, 1_000_000)?, first, last))
}

fn overwriting_keeps_the_newest_and_counts_the_rest() -> Result<()> {
    for tracer in TRACERS {
        let (stats, first, last) = flood(tracer)?;
        assert_eq!(first, format!("CPU:0 [LOST {} EVENTS]", stats.overrun));
        assert!(last.contains("wl_recurse"), "{last}");
        assert_eq!(stats.dropped, 0);
    }
    Ok(())
}

fn dropping_keeps_the_oldest_and_counts_the_rest() -> Result<()> {
    RFTRACE.set("options/overwrite", 0)?;
    for tracer in TRACERS {
        let (stats, first, last) = flood(tracer)?;
        assert!(first.contains("wl_spin"), "{first}");
        assert_eq!(last, format!("CPU:0 [LOST {} EVENTS]", stats.dropped));
        assert_eq!(stats.overrun, 0);
    }
    Ok(())
}

fn start_small(tracer: Tracer) -> Result<()> {
    RFTRACE.set("buffer_size_kb", 1)?;
    tracer.start()
}

fn the_function_header_counts_what_was_written() -> Result<()> {
    start_small(Tracer::Function)?;
    run(format!("leaves {FLOOD}"))?;
    let held = RFTRACE.stats()?.entries;
    let line = format!("# entries-in-buffer/entries-written: {held}/{FLOOD}   #P:2");
    assert_eq!(RFTRACE.function_trace()?.header[4], line);
    Ok(())
}

fn each_cpu_reports_its_own_loss() -> Result<()> {
    let tracer = Tracer::Function;
    start_small(tracer)?;
    run("leaves 7")?;
    pin_to(1)?;
    run(format!("leaves {FLOOD}"))?;
    check_accounts(tracer, FLOOD + 7)?;

    let quiet = tracer.count_events(&RFTRACE.read("per_cpu/cpu0/trace")?)?;
    assert_eq!((quiet.shown, quiet.lost), (7, 0));
    assert_eq!(quiet.header, Losses::default());
    let gap = format!("CPU:1 [LOST {} EVENTS]", RFTRACE.cpu_stats(1)?.overrun);
    assert!(RFTRACE.lines("per_cpu/cpu1/trace")?.contains(&gap));

    RFTRACE.truncate("per_cpu/cpu1/trace")?;
    assert_eq!(check_accounts(tracer, 7)?.lost(), 0);
    Ok(())
}

fn truncating_clears_events_and_losses() -> Result<()> {
    for (tracer, overwrite) in [(Tracer::Function, 0), (Tracer::Graph, 1)] {
        RFTRACE.set("options/overwrite", overwrite)?;
        start_small(tracer)?;
        let empty = RFTRACE.read("trace")?;
        run(format!("leaves {FLOOD}"))?;
        assert!(RFTRACE.stats()?.lost() > 0);

        RFTRACE.write("trace", "\n")?;
        assert_eq!(RFTRACE.read("trace")?, empty);
        assert_eq!(RFTRACE.stats()?, Stats::default());
        run("tree 1")?;
        assert_eq!(check_accounts(tracer, 6)?.lost(), 0);
    }
    Ok(())
}

fn the_pipe_shows_each_gap_once() -> Result<()> {
    for tracer in TRACERS {
        start_small(tracer)?;
        let pipe = pipe::open_nonblocking("trace_pipe")?;
        for overwrite in [1, 0, 1] {
            RFTRACE.set("options/overwrite", overwrite)?;
            run(format!("leaves {FLOOD}"))?;
            let counts = tracer.count_events(&pipe::drain(&pipe)?)?;
            assert!(counts.shown > 0 && counts.lost > 0, "{counts:?}");
            assert_eq!(counts.shown + counts.lost, tracer.events(FLOOD));
        }
        let stats = RFTRACE.stats()?;
        assert_eq!((stats.entries, stats.seen()), (0, tracer.events(3 * FLOOD)));

        run("leaves 1")?;
        let counts = tracer.count_events(&pipe::drain(&pipe)?)?;
        assert_eq!((counts.shown, counts.lost), (tracer.events(1), 0));
    }
    Ok(())
}

fn assert_ends_with_untimed_unparking() -> Result<()> {
    let trace = RFTRACE.graph_trace()?;
    let outline = trace.outline();
    let expected = [
        "tester => sleeper",
        "  } /* wl_park */",
        "  wl_leaf();",
        "} /* wl_parker */",
    ];
    assert_eq!(outline[outline.len() - 4..], expected);
    let calls: Vec<_> = trace.calls().collect();
    let timed = calls[calls.len() - 3..].iter();
    let timed: Vec<_> = timed.map(|call| call.duration.is_some()).collect();
    assert_eq!(timed, [false, true, false]);
    Ok(())
}

fn an_exit_whose_entry_was_overwritten_has_a_name_and_no_duration() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    start_small(Tracer::Graph)?;
    sleeper.park()?;
    run(format!("leaves {FLOOD}"))?;
    sleeper.release()?;
    assert_eq!(RFTRACE.graph_trace()?.count("wl_parker [workload]"), 0);
    assert_ends_with_untimed_unparking()
}

/// The task leaves the call and enters it again within the gap, so pairing would join two calls.
fn a_call_across_a_gap_has_no_duration() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    RFTRACE.set("options/overwrite", 0)?;
    start_small(Tracer::Graph)?;
    sleeper.park()?;
    run(format!("leaves {FLOOD}"))?;
    sleeper.release()?;
    sleeper.park()?;
    RFTRACE.set("buffer_size_kb", 64)?;
    sleeper.release()?;
    assert_eq!(RFTRACE.graph_trace()?.count("wl_parker [workload]"), 1);
    check_accounts(Tracer::Graph, FLOOD + 6)?;
    assert_ends_with_untimed_unparking()
}

fn five_hundred_parked_threads_are_accounted_for() -> Result<()> {
    Tracer::Graph.start()?;
    // One CPU holds all its events, and the other far from all.
    RFTRACE.set("per_cpu/cpu1/buffer_size_kb", 1)?;
    let elapsed = timed(|| Crowd::park(500).map(drop))?;
    assert!(check_accounts(Tracer::Graph, 3 * 500)?.lost() > 0);

    let trace = RFTRACE.graph_trace()?;
    for call in trace.calls() {
        let outermost = call.depth == 0 && call.shape != Shape::Leaf;
        assert!(outermost || call.depth == 1, "{call:?}");
        assert_between(call.duration.unwrap_or_default(), Duration::ZERO, elapsed);
    }
    let whole = rftrace_testkit::text::Trace::parse(&RFTRACE.read("per_cpu/cpu0/trace")?)?;
    assert_eq!(whole.event_count(), 2 * 3 * 250);
    nesting::check_whole(&whole, 0)
}
