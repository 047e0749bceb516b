// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Report`] prints each figure as it arrives, and keeps track of missed goals.

use crate::arch::CLOCKS;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

const LABEL: usize = 48;
const COLUMN: usize = 10;

const INSTRUCTIONS_CAVEAT: &str = "\
Instruction counts leave out cache misses, mispredictions and the real price of reading the counter,
so the gain on hardware is smaller than in instructions. --help says how to measure it there.";

const WALL_TIME_CAVEAT: &str = "\
Under an emulator wall times are the emulator's: it models no cache and no branch predictor,
and makes the counter and indirect jumps slow. The goals apply to instruction counts only.";

#[derive(Default)]
pub struct Report {
    instructions: bool,
    has_failed: bool,
    section: String,
    /// A line for each row: its section, its label and its result, with tabs between them.
    results: String,
    /// The results of an earlier run in wall time, by section and label.
    wall_times: HashMap<String, String>,
}

impl Report {
    /// `beside` is a file that [`Self::save`] has written.
    pub fn begin(instructions: bool, beside: Option<&Path>) -> Result<Self> {
        let read = |path| fs::read_to_string(path).with_context(|| format!("reading {path:?}"));
        let saved = beside.map(read).transpose()?.unwrap_or_default();
        let rows = saved.lines().filter_map(|line| line.rsplit_once('\t'));
        let wall_times = rows
            .map(|(row, result)| (row.into(), result.into()))
            .collect();

        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let unit = if instructions {
            "instructions"
        } else {
            "nanoseconds of wall time"
        };
        println!("Linux {release}. Costs are in {unit}; ratios are against ftrace's better clock.");
        if beside.is_some() {
            println!("In brackets is the same in emulated wall time, with costs in nanoseconds.");
        }
        Ok(Self {
            instructions,
            wall_times,
            ..Self::default()
        })
    }

    pub fn section(&mut self, title: &str) {
        println!("\n{title}");
        self.section = title.into();
    }

    /// A section whose rows compare rftrace with ftrace.
    pub fn table(&mut self, title: &str) {
        self.section(title);
        let titles = [CLOCKS[0], CLOCKS[1], "rftrace", "ratio"];
        let titles = titles.map(|title| format!("{title:>COLUMN$}")).concat();
        println!("  {:>LABEL$}{titles}", "ftrace with the clock");
    }

    /// `ftrace` has a figure for each clock, or only one for the last.
    pub fn figures(&mut self, label: &str, ftrace: &[f64], own: f64) {
        self.row(label, &peer_columns(ftrace), &[number(own)], "");
    }

    pub fn times_cheaper(&mut self, label: &str, ftrace: &[f64], own: f64, goal: Option<f64>) {
        let ratio = ftrace.iter().copied().fold(f64::INFINITY, f64::min) / own;
        let verdict = self.verdict(goal, |goal| ratio >= goal);
        self.row(
            label,
            &peer_columns(ftrace),
            &[number(own), times(ratio)],
            &verdict,
        );
    }

    pub fn times_more(&mut self, label: &str, ftrace: &[f64], own: f64) {
        let ratio = own / ftrace.iter().copied().fold(0.0, f64::max);
        self.row(
            label,
            &peer_columns(ftrace),
            &[number(own), times(ratio)],
            "",
        );
    }

    /// A cost that may be at most `goal` times another.
    pub fn multiple(&mut self, label: &str, cost: f64, base: f64, goal: Option<f64>) {
        let verdict = self.verdict(goal, |goal| cost / base <= goal);
        self.row(
            label,
            &[number(base)],
            &[number(cost), times(cost / base)],
            &verdict,
        );
    }

    pub fn slowdown(&mut self, label: &str, ratio: f64, goal: Option<f64>) {
        let verdict = self.verdict(goal, |goal| ratio <= goal);
        self.row(label, &[], &[times(ratio)], &verdict);
    }

    pub fn single(&mut self, label: &str, figure: f64) {
        self.row(label, &[], &[number(figure)], "");
    }

    pub fn long_time(&mut self, label: &str, nanoseconds: f64) {
        let unit = if self.instructions { "million" } else { "ms" };
        self.row(label, &[], &[number(nanoseconds / 1e6), unit.into()], "");
    }

    /// A wrong result. It fails the run in wall time too, and so goes to standard error.
    pub fn failure(&mut self, what: &str) {
        eprintln!("  FAILED: {what}");
        self.has_failed = true;
    }

    fn verdict(&mut self, goal: Option<f64>, is_met: impl Fn(f64) -> bool) -> String {
        let Some(goal) = goal.filter(|_| self.instructions) else {
            return String::new();
        };
        self.has_failed |= !is_met(goal);
        format!(
            "  goal {goal}x: {}",
            if is_met(goal) { "met" } else { "MISSED" }
        )
    }

    fn row(&mut self, label: &str, context: &[String], result: &[String], verdict: &str) {
        let columns = context.iter().chain(result);
        let columns = String::from_iter(columns.map(|column| format!("{column:>COLUMN$}")));
        let row = format!("{}\t{label}", self.section);
        let wall_time = self.wall_times.get(&row);
        let beside = wall_time.map_or(String::new(), |result| {
            format!("  {:18}", format!("[{result}]"))
        });
        println!(
            "{}",
            format!("  {label:LABEL$}{columns}{beside}{verdict}").trim_end()
        );
        self.results += &format!("{row}\t{}\n", result.join(" "));
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        fs::write(path, &self.results).with_context(|| format!("writing {path:?}"))
    }

    pub fn end(self) -> ExitCode {
        println!();
        if self.instructions {
            println!("{INSTRUCTIONS_CAVEAT}");
        }
        if !self.instructions || !self.wall_times.is_empty() {
            println!("{WALL_TIME_CAVEAT}");
        }
        ExitCode::from(u8::from(self.has_failed))
    }
}

fn number(figure: f64) -> String {
    let decimals = usize::from(figure < 10_000.0);
    format!("{figure:.decimals$}")
}

fn times(ratio: f64) -> String {
    format!("{ratio:.2}x")
}

fn peer_columns(ftrace: &[f64]) -> Vec<String> {
    let mut columns = vec![String::new(); CLOCKS.len() - ftrace.len()];
    columns.extend(ftrace.iter().copied().map(number));
    columns
}
