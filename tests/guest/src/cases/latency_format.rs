// SPDX-License-Identifier: MIT OR Apache-2.0

//! `options/latency-format`.

use crate::support::comparison::{Comparison, Setting, FUNCTION, GRAPH};
use crate::support::*;

tests![
    the_text_is_the_kernels,
    an_empty_trace_has_the_kernels_header,
    a_graph_has_the_flags_of_the_function_tracer,
    times_count_from_the_clear,
];

const ON: &[Setting] = &[("options/latency-format", "1", "0")];

/// Removes the reader's CPU and the preemption model from the header.
fn edit_header(lines: &mut [String]) {
    for line in lines {
        if let (Some(cpu), Some(rest)) = (line.find("CPU#"), line.find(" VP:")) {
            line.replace_range(cpu..rest, "");
        }
    }
}

/// Overwrites the flag at `index` in the five flags that start at `start`.
fn blank_flag(line: &mut String, start: usize, index: usize) {
    line.replace_range(start + index..=start + index, "_");
}

const NEED_RESCHED: usize = 1;
const PREEMPT_DEPTH: usize = 3;

fn the_text_is_the_kernels() -> Result<()> {
    Comparison {
        settings: ON,
        edit: |lines| {
            edit_header(lines);
            for line in lines.iter_mut().filter(|line| !line.starts_with('#')) {
                let flags = "  tester-1234567   0".len();
                blank_flag(line, flags, NEED_RESCHED);
                let time_end = line.find(": ").expect("every line has a time");
                line.replace_range(flags + 6..time_end, "TIME");
            }
        },
        ..FUNCTION
    }
    .compare()?;
    Comparison {
        settings: ON,
        views: &[&["funcgraph-proc", "funcgraph-abstime"], &["funcgraph-cpu"]],
        edit: |lines| {
            edit_header(lines);
            for line in lines.iter_mut().filter(|line| !line.starts_with('#')) {
                let duration_end = line.rfind('|').expect("every line has a duration column");
                let flags = line[..duration_end].rfind('|').expect("and flags") - 6;
                blank_flag(line, flags, NEED_RESCHED);
                // The kernel counts its own recursion guard.
                blank_flag(line, flags, PREEMPT_DEPTH);
            }
        },
        ..GRAPH
    }
    .compare()
}

fn an_empty_trace_has_the_kernels_header() -> Result<()> {
    let _kernels = system::Knob::set(&FTRACE.path(ON[0].0).to_string_lossy(), "1")?;
    FTRACE.truncate("trace")?;
    RFTRACE.set(ON[0].0, 1)?;
    assert_eq!(RFTRACE.read("trace")?, FTRACE.read("trace")?);
    Ok(())
}

fn a_graph_has_the_flags_of_the_function_tracer() -> Result<()> {
    let play = || (0..16).try_for_each(|mask| run(format!("masked {mask}")));
    RFTRACE.start("function", "wl_leaf")?;
    play()?;
    let trace = RFTRACE.function_trace()?;
    let mut expected = Vec::from_iter(trace.events().map(|event| event.flags.to_string()));
    assert_eq!(expected.len(), 16);
    expected
        .iter_mut()
        .for_each(|flags| blank_flag(flags, 0, NEED_RESCHED));

    RFTRACE.set(ON[0].0, 1)?;
    RFTRACE.set("current_tracer", "function_graph")?;
    let flags_shown = || -> Result<Vec<String>> {
        let lines = RFTRACE.lines("trace")?;
        let calls = lines.iter().filter(|line| !line.starts_with('#'));
        let mut seen = Vec::from_iter(calls.map(|line| line[5..10].to_string()));
        seen.iter_mut()
            .for_each(|flags| blank_flag(flags, 0, NEED_RESCHED));
        Ok(seen)
    };
    play()?;
    assert_eq!(flags_shown()?, expected);

    // A leaf shows only the flags of its entry, and a closing brace those of a return.
    RFTRACE.set("set_ftrace_filter", FUNCTIONS)?;
    RFTRACE.truncate("trace")?;
    run("shielded 1")?;
    assert_eq!(flags_shown()?, ["d_..."; TREE.len()]);
    Ok(())
}

fn times_count_from_the_clear() -> Result<()> {
    RFTRACE.start("function", "wl_leaf")?;
    RFTRACE.set(ON[0].0, 1)?;
    let elapsed = timed(|| {
        RFTRACE.truncate("trace")?;
        sleep(millis(20));
        run("leaves 1")
    })?;
    sleep(millis(20));
    run("leaves 1")?;
    let check = |file: &str| -> Result<()> {
        let lines = RFTRACE.lines(file)?;
        let [.., first, last] = &lines[..] else {
            panic!("{file} has {lines:#?}");
        };
        let (columns, rest) = first.split_once("us").context("no time")?;
        let time = columns.rsplit(' ').next().unwrap_or_default().parse()?;
        assert_between(Duration::from_micros(time), millis(20), elapsed);
        assert!(rest.starts_with(['*', '@', '$']), "{first}");
        assert!(last.contains("us : wl_leaf"), "{last}");
        Ok(())
    };
    check("trace")?;
    RFTRACE.set("snapshot", 1)?;
    check("snapshot")
}
