// SPDX-License-Identifier: MIT OR Apache-2.0

//! rftrace's tests that need a running kernel. Start them with `tests/run`.
//!
//! On the host, `--plan KERNEL JOBS [TEST ARGUMENTS]` prints the `qemu/run` options of each guest
//! that the chosen tests need. In such a guest the program runs its share of them, one at a time.

#[macro_use]
mod suite;
mod cases;
mod runner;
mod selection;
mod support;

use anyhow::{ensure, Context, Result};
use libtest_mimic::{Arguments, Trial};
use selection::{Selection, Shard};
use std::process::ExitCode;
use std::{env, fs};

/// The kernel argument `guest_tests=KERNEL,SHARD`. Its absence also keeps the tests, which suspend
/// and lock down the machine, away from any that was not booted for them.
const MARKER: &str = "guest_tests=";

fn main() -> Result<ExitCode> {
    let words: Vec<_> = env::args().collect();
    match &words[1..] {
        [mode, kernel, jobs, ..] if mode == "--plan" => {
            // Parsing skips the first word, as the program's name.
            let arguments = Arguments::from_iter(&words[3..]);
            plan(kernel, jobs.parse().context("--jobs")?, &arguments)?;
        }
        [mode, program @ ..] if mode == "--failing" => support::failing::run(program)?,
        _ => return run_shard(Arguments::from_args()),
    }
    Ok(ExitCode::SUCCESS)
}

fn plan(kernel: &str, jobs: usize, arguments: &Arguments) -> Result<()> {
    let selection = Selection::new(kernel, arguments)?;
    let shards = selection.shards(jobs);
    ensure!(!shards.is_empty(), "no test for {kernel} matches");
    eprintln!("rftrace: {selection}");
    for shard in shards {
        println!("--append {MARKER}{kernel},{shard} {}", shard.boot.options);
    }
    Ok(())
}

fn run_shard(mut arguments: Arguments) -> Result<ExitCode> {
    let command_line = fs::read_to_string("/proc/cmdline")?;
    let (kernel, shard) = command_line
        .split_whitespace()
        .find_map(|word| word.strip_prefix(MARKER)?.split_once(','))
        .context("these tests run only in a guest that tests/run has started")?;
    let tests = Selection::new(kernel, &arguments)?.tests_of(shard.parse::<Shard>()?);
    let trial =
        |(test, tier): (suite::Test, _)| Trial::test(test.name, move || runner::run(test, tier));

    // The selection has applied the filter, which libtest would not split at its commas.
    (arguments.filter, arguments.test_threads) = (None, Some(1));
    runner::capture_panics();
    Ok(libtest_mimic::run(&arguments, tests.into_iter().map(trial).collect()).exit_code())
}
