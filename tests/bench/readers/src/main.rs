// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures `rftrace report` beside uftrace and trace-cmd, which read the same calls, and then alone
//! on ten times as many. It works in the current folder, and fails if a target is missed.

mod command;
mod peers;
mod random;
mod repeated;

use anyhow::{bail, ensure, Context, Result};
use command::{run, Usage};
use peers::Peer;
use random::Kind;
use std::{env, fs, process::ExitCode};

/// How many times as fast as each peer rftrace must be. `Documentation/reading.md` derives them.
const TRACE_CMD_ON_RECORDING: f64 = 8.0;
const TRACE_CMD_ON_RANDOM: f64 = 36.0;
const UFTRACE_ON_RANDOM: f64 = 13.0;

const CALLS: u64 = 5_000_000;
const ROUNDS: usize = 3;
/// rftrace's runs are so short that one disturbance would be much of a run.
const OWN_RUNS_PER_ROUND: usize = 3;
/// A peer that has run for this long has averaged such out, and is not run again.
const ENOUGH_NS: f64 = 5e9;

const MAX_MEGABYTES: f64 = 200.0;
const GROWTH: u64 = 10;
/// With a margin for noise.
const MAX_GROWTH: f64 = 12.0;

/// A trace file, and how many calls it has.
struct Trace {
    path: String,
    calls: u64,
}

impl Trace {
    fn random(kind: Kind, least_calls: u64) -> Result<Self> {
        let path = format!("random-{kind:?}-{least_calls}.data").to_lowercase();
        let calls = random::write(&path, kind, least_calls)?;
        Ok(Self { path, calls })
    }

    fn repeated(&self, copies: u64) -> Result<Self> {
        let calls = copies * self.calls;
        let path = format!("recorded-{calls}.data");
        repeated::write(&path, &self.path, copies)?;
        Ok(Self { path, calls })
    }

    /// One report, which must count every call.
    fn report(&self, rftrace: &str) -> Result<Usage> {
        let (usage, calls) = count_calls(rftrace, &self.path)?;
        ensure!(calls == self.calls, "{}: {calls} calls", self.path);
        Ok(usage)
    }
}

fn count_calls(rftrace: &str, path: &str) -> Result<(Usage, u64)> {
    let (usage, json) = run(&[rftrace, "report", "--json", "-i", path])?;
    let calls = serde_json::from_str::<serde_json::Value>(&json)?["calls"].as_u64();
    Ok((usage, calls.filter(|&it| it > 0).context("no calls")?))
}

fn verdict(is_met: bool) -> &'static str {
    if is_met {
        "met"
    } else {
        "MISSED"
    }
}

fn print_row(name: &str, calls: u64, usage: Usage, rest: &str) {
    let [wall, cpu] = [usage.wall_ns, usage.cpu_ns].map(|ns| calls as f64 / ns * 1e3);
    let megabytes = usage.peak_bytes / 1e6;
    println!("  {name:<30}{wall:>8.2}{cpu:>8.2}{megabytes:>9.0}{rest}");
}

/// Measures all in turns. `traces` and `peers` have the same calls. Says whether the targets are met.
fn compare(rftrace: &str, traces: &[Trace], peers: &[Peer]) -> Result<bool> {
    let (mut ours, mut theirs) = (vec![vec![]; traces.len()], vec![vec![]; peers.len()]);
    for _ in 0..ROUNDS {
        for (trace, runs) in traces.iter().zip(&mut ours) {
            for _ in 0..OWN_RUNS_PER_ROUND {
                runs.push(trace.report(rftrace)?);
            }
        }
        for (peer, runs) in peers.iter().zip(&mut theirs) {
            if runs.iter().map(|run: &Usage| run.wall_ns).sum::<f64>() < ENOUGH_NS {
                runs.push(peer.report()?);
            }
        }
    }
    let mut all_are_met = true;
    for (trace, ours) in traces.iter().zip(&ours) {
        let ours = Usage::summary(ours);
        print_row(&trace.path, trace.calls, ours, "");
        for (peer, theirs) in peers.iter().zip(&theirs) {
            let theirs = Usage::summary(theirs);
            let (wall, cpu) = (theirs.wall_ns / ours.wall_ns, theirs.cpu_ns / ours.cpu_ns);
            let (target, is_met) = (peer.target, wall >= peer.target);
            let ratios = format!("{wall:>8.1}x{cpu:>7.1}x  {target}x: {}", verdict(is_met));
            print_row(&format!("  {}", peer.name), trace.calls, theirs, &ratios);
            all_are_met &= is_met;
        }
    }
    Ok(all_are_met)
}

/// Says whether time grows no faster than the calls, in bounded memory. It removes both traces.
fn scale(rftrace: &str, small: &Trace, large: Trace) -> Result<bool> {
    let (mut of_small, mut of_large) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        of_small.push(small.report(rftrace)?);
        of_large.push(large.report(rftrace)?);
    }
    let usage = Usage::summary(&of_large);
    let growth = usage.cpu_ns / Usage::summary(&of_small).cpu_ns;
    let is_met = growth <= MAX_GROWTH && usage.peak_bytes < MAX_MEGABYTES * 1e6;
    let rest = format!("  {growth:.1}x the CPU time: {}", verdict(is_met));
    print_row(&large.path, large.calls, usage, &rest);
    [&small.path, &large.path]
        .into_iter()
        .try_for_each(fs::remove_file)?;
    Ok(is_met)
}

fn main() -> Result<ExitCode> {
    let Ok([_, rftrace, path, program]) = <[_; 4]>::try_from(Vec::from_iter(env::args())) else {
        bail!("usage: rftrace-bench-readers RFTRACE RECORDING RANDOM_C");
    };
    let (_, calls) = count_calls(&rftrace, &path)?;
    let (recording, copies) = (Trace { path, calls }, CALLS.div_ceil(calls));
    let kinds = [Kind::Kernel, Kind::User];

    println!("rftrace report: medians of alternating runs. The targets are for wall time.");
    println!(
        "{:32}{:>16}{:9}{:>17}",
        "", "million calls/s", "", "rftrace's lead"
    );
    println!(
        "{:32}{:>8}{:>8}{:>9}{:>9}{:>8}",
        "", "wall", "CPU", "peak MB", "wall", "CPU"
    );
    let recorded = [recording.repeated(copies)?];
    let peers = [Peer::trace_cmd(
        &rftrace,
        &recorded[0],
        TRACE_CMD_ON_RECORDING,
    )?];
    let mut is_met = compare(&rftrace, &recorded, &peers)?;

    let random = kinds.iter().map(|&kind| Trace::random(kind, CALLS));
    let random = random.collect::<Result<Vec<_>>>()?;
    random::write_program_inputs(CALLS)?;
    let peers = [
        Peer::uftrace(&program, random[0].calls, UFTRACE_ON_RANDOM)?,
        Peer::trace_cmd(&rftrace, &random[0], TRACE_CMD_ON_RANDOM)?,
    ];
    is_met &= compare(&rftrace, &random, &peers)?;

    println!("{GROWTH} times the calls, in at most {MAX_GROWTH} times the CPU time and {MAX_MEGABYTES} MB:");
    is_met &= scale(&rftrace, &recorded[0], recording.repeated(GROWTH * copies)?)?;
    for (small, kind) in random.iter().zip(kinds) {
        is_met &= scale(&rftrace, small, Trace::random(kind, GROWTH * CALLS)?)?;
    }
    Ok(ExitCode::from(u8::from(!is_met)))
}
