// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes the `rftrace` command, a folder, and the names of programs that are there both as `NAME`
//! and as `NAME-pg`. Fails if a target is missed.

// Only the CPU time is of use here.
#[allow(dead_code)]
#[path = "readers/src/command.rs"]
mod command;

use anyhow::{ensure, Context, Result};
use command::{run, Usage};
use std::{env, fs, process::ExitCode};

const ROUNDS: usize = 7;
const RECORD_TARGET: f64 = 3.0;
const REPORT_TARGET: f64 = 4.0;

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [rftrace, folder, programs @ ..] = &arguments[..] else {
        anyhow::bail!("run tests/bench/user");
    };
    env::set_current_dir(folder)?;
    println!(
        "CPU time of all processes, user and system; the median of {ROUNDS} alternating runs."
    );
    println!("Recording is counted above the same program built without -pg.");
    let mut is_met = true;
    for program in programs {
        is_met &= compare(rftrace, program)?;
    }
    Ok(ExitCode::from(u8::from(!is_met)))
}

fn compare(rftrace: &str, program: &str) -> Result<bool> {
    let (plain, traced) = (format!("./{program}"), format!("./{program}-pg"));
    let commands: [&[&str]; 5] = [
        &[&plain],
        &[rftrace, "run", "--", &traced],
        // By default it would also record library calls and the scheduler, which cost more.
        &["uftrace", "record", "--no-libcall", "--no-event", &traced],
        &[rftrace, "report"],
        &["uftrace", "report"],
    ];
    let mut times = commands.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        remove_traces()?;
        for (command, times) in commands.iter().zip(&mut times) {
            times.push(run(command)?.0);
        }
    }
    let [base, ours, theirs, our_report, their_report] =
        times.map(|runs| Usage::summary(&runs).cpu_ns);

    let report: serde_json::Value = serde_json::from_str(&run(&[rftrace, "report", "--json"])?.1)?;
    let functions = report["functions"].as_array().context("no functions")?;
    let calls: u64 = functions.iter().filter_map(|it| it["calls"].as_u64()).sum();
    let table = run(&["uftrace", "report", "--output-fields=call"])?.1;
    let counts = table
        .lines()
        .filter_map(|row| row.split_whitespace().next()?.parse::<u64>().ok());
    let their_calls: u64 = counts.sum();
    ensure!(
        calls == their_calls,
        "rftrace has {calls} calls, and uftrace {their_calls}"
    );
    let our_bytes = fs::metadata("rftrace.data")?.len();
    let files = fs::read_dir("uftrace.data")?.map(|file| Ok(file?.metadata()?.len()));
    let their_bytes = files.sum::<Result<u64>>()?;
    remove_traces()?;

    println!(
        "\n{:<32}{:>9}{:>9}{:>8}",
        format!("{program}, {calls} calls"),
        "rftrace",
        "uftrace",
        "ratio"
    );
    let row = |name: &str, ours: f64, theirs: f64, target: Option<f64>| {
        let (ours, theirs, ratio) = (ours / calls as f64, theirs / calls as f64, theirs / ours);
        let is_met = target.is_none_or(|target| ratio >= target);
        let verdict = if is_met { "met" } else { "MISSED" };
        let verdict = target.map(|target| format!("  target {target}x: {verdict}"));
        println!(
            "  {name:<30}{ours:>9.1}{theirs:>9.1}{ratio:>7.1}x{}",
            verdict.unwrap_or_default()
        );
        is_met
    };
    Ok(row(
        "record, ns per call",
        ours - base,
        theirs - base,
        Some(RECORD_TARGET),
    ) & row(
        "report, ns per call",
        our_report,
        their_report,
        Some(REPORT_TARGET),
    ) & row(
        "file, bytes per call",
        our_bytes as f64,
        their_bytes as f64,
        None,
    ))
}

fn remove_traces() -> Result<()> {
    run(&["rm", "-rf", "rftrace.data", "uftrace.data"]).map(drop)
}
