// SPDX-License-Identifier: MIT OR Apache-2.0

//! `perf ftrace`, which makes an instance of its own and reads its `trace_pipe`.

use super::{client, instances, workload};
use crate::support::*;
use rftrace_testkit::text::Trace;
use rftrace_testkit::{function, graph};

tests![
    traces_functions_beside_the_top_level,
    graphs_with_its_options,
    shows_flags_when_verbose,
    counts_every_call_in_latency_and_profile,
];

/// Runs `perf ftrace` on one of the workload's commands.
fn perf(options: &str, command: &str) -> Result<String> {
    let text = client(&format!("perf ftrace {options} {}", workload(command)))?;
    assert_eq!(instances()?, [""; 0]);
    Ok(text)
}

fn traces_functions_beside_the_top_level() -> Result<()> {
    RFTRACE.start("function", "wl_twig")?;
    let settings = settings::read_all(&SETTINGS)?;
    let text = perf("-T 'wl_*' --func-opts irq-info", "tree 500")?;
    assert_same(
        &Trace::<function::Event>::parse(&text)?.calls(),
        &TREE_CALLS.repeat(500),
    );
    assert_eq!(RFTRACE.function_trace()?.calls().len(), 500);
    assert_eq!(settings::read_all(&SETTINGS)?, settings);
    Ok(())
}

fn graphs_with_its_options() -> Result<()> {
    let options = "-T 'wl_*' -G wl_branch -m 64K --graph-opts depth=2,nosleep-time,noirqs";
    let trace = Trace::<graph::Event>::parse(&perf(options, "tree 3")?)?;
    assert_same(
        &trace.outline(),
        &["wl_branch() {", "  wl_leaf();", "  wl_twig();", "}"].repeat(3),
    );
    Ok(())
}

fn shows_flags_when_verbose() -> Result<()> {
    let text = perf("-T 'wl_*' -G wl_tree --graph-opts verbose", "shielded 2")?;
    let mut calls = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let columns = Vec::from_iter(line.split('|'));
        let [time, task, flags, _, call] = columns[..] else {
            panic!("not five columns: {line}");
        };
        time.trim().parse::<f64>()?;
        assert!(task.contains(" sh-"), "{line}");
        assert!(
            flags.starts_with("  d") && flags.ends_with("... "),
            "{line}"
        );
        calls.push(call[2..].replace(" [workload]", ""));
    }
    assert_same(&calls, &TREE.repeat(2));
    Ok(())
}

fn counts_every_call_in_latency_and_profile() -> Result<()> {
    let histogram = perf("latency -T wl_leaf", "leaves 1234")?;
    let count = histogram
        .lines()
        .find_map(|line| line.trim().strip_prefix("count:"));
    assert_eq!(count.map(str::trim), Some("1234"), "{histogram}");

    let profile = perf("profile -T 'wl_*' --sort name", "tree 100")?;
    let rows = profile.lines().filter(|line| !line.starts_with('#'));
    let counts = rows.map(|row| Vec::from_iter(row.split_whitespace().skip(3).take(2)).join(" "));
    assert_eq!(
        Vec::from_iter(counts),
        ["100 wl_branch", "300 wl_leaf", "100 wl_tree", "100 wl_twig"]
    );
    Ok(())
}
