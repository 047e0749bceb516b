// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes the `rftrace` command, a folder, and the names of programs that are there both as `NAME`
//! and as `NAME-pg`. `example-pg` must be there too. Fails if a target is missed.

// Only the times are of use here.
#[allow(dead_code)]
#[path = "readers/src/command.rs"]
mod command;

use anyhow::{ensure, Context, Result};
use command::{run, Usage};
use std::{env, fs, process::ExitCode};

const ROUNDS: usize = 7;
const RECORD_TARGET: f64 = 3.5;
const REPORT_TARGET: f64 = 4.0;
const START_ROUNDS: usize = 51;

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
    is_met &= compare_start(rftrace)?;
    Ok(ExitCode::from(u8::from(!is_met)))
}

/// The commands that record `program`: rftrace's and uftrace's.
fn recorders<'a>(rftrace: &'a str, program: &'a str) -> [Vec<&'a str>; 2] {
    [
        vec![rftrace, "run", "--", program],
        // By default it would also record library calls and the scheduler, which cost more.
        vec!["uftrace", "record", "--no-libcall", "--no-event", program],
    ]
}

/// The median usage of each command, when they take turns. The last round's traces stay.
fn measure<const N: usize>(commands: [&[&str]; N], rounds: usize) -> Result<[Usage; N]> {
    let mut times = commands.map(|_| Vec::new());
    for _ in 0..rounds {
        remove_traces()?;
        for (command, times) in commands.iter().zip(&mut times) {
            times.push(run(command)?.0);
        }
    }
    Ok(times.map(|runs| Usage::summary(&runs)))
}

fn heading(subject: &str) {
    println!(
        "\n{subject:<32}{:>9}{:>9}{:>8}",
        "rftrace", "uftrace", "ratio"
    );
}

/// Prints a comparison, and returns whether it meets its target.
fn row(name: &str, ours: f64, theirs: f64, target: Option<f64>) -> bool {
    let ratio = theirs / ours;
    let is_met = target.is_none_or(|target| ratio >= target);
    let verdict = if is_met { "met" } else { "MISSED" };
    let verdict = target.map(|target| format!("  target {target}x: {verdict}"));
    println!(
        "  {name:<30}{ours:>9.1}{theirs:>9.1}{ratio:>7.1}x{}",
        verdict.unwrap_or_default()
    );
    is_met
}

fn compare_start(rftrace: &str) -> Result<bool> {
    let [ours, theirs] = recorders(rftrace, "./example-pg");
    let [ours, theirs] = measure([&ours, &theirs], START_ROUNDS)?;
    remove_traces()?;
    heading("a trivial program");
    row("CPU time, ms", ours.cpu_ns / 1e6, theirs.cpu_ns / 1e6, None);
    Ok(row(
        "elapsed, ms",
        ours.wall_ns / 1e6,
        theirs.wall_ns / 1e6,
        Some(1.0),
    ))
}

fn compare(rftrace: &str, program: &str) -> Result<bool> {
    let (plain, traced) = (format!("./{program}"), format!("./{program}-pg"));
    let [ours, theirs] = recorders(rftrace, &traced);
    let commands: [&[&str]; 5] = [
        &[&plain],
        &ours,
        &theirs,
        &[rftrace, "report"],
        &["uftrace", "report"],
    ];
    let [base, ours, theirs, our_report, their_report] = measure(commands, ROUNDS)?;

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

    heading(&format!("{program}, {calls} calls"));
    let per_call = |name, ours: f64, theirs: f64, target| {
        row(name, ours / calls as f64, theirs / calls as f64, target)
    };
    let rows = [
        per_call(
            "record, ns per call",
            ours.cpu_ns - base.cpu_ns,
            theirs.cpu_ns - base.cpu_ns,
            Some(RECORD_TARGET),
        ),
        per_call(
            "  elapsed",
            ours.wall_ns - base.wall_ns,
            theirs.wall_ns - base.wall_ns,
            None,
        ),
        per_call(
            "report, ns per call",
            our_report.cpu_ns,
            their_report.cpu_ns,
            Some(REPORT_TARGET),
        ),
        per_call(
            "file, bytes per call",
            our_bytes as f64,
            their_bytes as f64,
            None,
        ),
    ];
    let main = functions
        .iter()
        .find(|it| it["name"] == "main")
        .context("no main")?;
    let ms = |field: &str| main[field].as_f64().map(|ns| ns / 1e6).context("no time");
    println!(
        "  main lasts {:.1} ms after {:.1} are taken out; untraced, the process lasts {:.1}",
        ms("total_ns")?,
        ms("overhead_ns")?,
        base.wall_ns / 1e6
    );
    Ok(!rows.contains(&false))
}

fn remove_traces() -> Result<()> {
    run(&["rm", "-rf", "rftrace.data", "uftrace.data"]).map(drop)
}
