// SPDX-License-Identifier: MIT OR Apache-2.0

//! The readers take the text of function_graph as the tracers really print it.

use crate::support::background::KernelTracer;
use crate::support::system::Knob;
use crate::support::*;
use rftrace_testkit::tracefs::Tracefs;
use std::process::Command;

tests![
    the_kernels_text_reads_the_same_with_any_columns,
    rftraces_text_reads_the_same_with_any_columns,
];

/// The options to turn from their defaults, a set at a time.
const SHARED_VIEWS: [&[&str]; 5] = [
    &["funcgraph-proc"],
    &["funcgraph-abstime", "funcgraph-tail"],
    &["funcgraph-overhead"],
    &["funcgraph-cpu", "funcgraph-proc"],
    &["funcgraph-proc", "funcgraph-abstime", "sym-offset"],
];
const KERNEL_VIEWS: [&[&str]; 3] = [
    &["latency-format"],
    &["latency-format", "funcgraph-proc", "funcgraph-abstime"],
    &["funcgraph-overrun"],
];

fn read(tracefs: Tracefs, view: &[&str], arguments: &str) -> Result<String> {
    let turn = |option| {
        let name = format!("options/{option}");
        let other = if tracefs.read(&name)? == "1\n" {
            "0"
        } else {
            "1"
        };
        Knob::set(&tracefs.path(&name).to_string_lossy(), other)
    };
    let _turned: Vec<_> = view.iter().map(turn).collect::<Result<_>>()?;
    let output = (Command::new("rftrace").args(arguments.split(' ')))
        .arg("-i")
        .arg(tracefs.path("trace"))
        .output()?;
    ensure!(
        output.status.success() && output.stderr.is_empty(),
        "{view:?}: {output:?}\n{}",
        tracefs.read("trace")?
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn compare(tracefs: Tracefs, views: &[&[&str]]) -> Result<()> {
    let mut sleeper = Task::spawn("a | b-1", 0)?;
    sleeper.park()?;
    run("tree 2")?;
    // `wl_linger` spins, so it keeps a self time and a folded stack whatever is taken out for tracing.
    run("linger 4")?;
    tracefs.set("trace_marker", "f() { | }")?;
    run("interrupt 0")?;
    sleeper.release()?;

    let calls = |view| -> Result<Vec<String>> {
        let report = read(tracefs, view, "report --sort name")?;
        let rows = report.lines().skip(2).map(|row| {
            let (calls, name) = (row.split_whitespace().next(), row.rsplit("  ").next());
            format!("{} {}", calls.unwrap_or("?"), name.unwrap_or("?"))
        });
        Ok(rows.collect())
    };
    let counts = calls(&[])?;
    assert!(
        counts.iter().any(|row| row.starts_with("2 wl_twig")),
        "{counts:#?}"
    );
    assert_eq!(calls(&["funcgraph-duration"])?, counts);

    let folded = |view| read(tracefs, view, "export --format folded");
    let expected = folded(&[])?;
    let bare = expected.replace(" [workload]", "");
    assert!(
        bare.contains("\nwl_linger;wl_linger;wl_linger;wl_linger "),
        "{expected}"
    );
    for view in views {
        assert_eq!(folded(view)?, expected, "{view:?}");
    }
    Ok(())
}

fn the_kernels_text_reads_the_same_with_any_columns() -> Result<()> {
    let _tracer = KernelTracer::start("function_graph", FUNCTIONS)?;
    compare(FTRACE, &[&SHARED_VIEWS[..], &KERNEL_VIEWS].concat())
}

fn rftraces_text_reads_the_same_with_any_columns() -> Result<()> {
    Tracer::Graph.start()?;
    compare(RFTRACE, &SHARED_VIEWS)
}
