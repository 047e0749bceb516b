// SPDX-License-Identifier: MIT OR Apache-2.0

//! rftrace's tests that need a running kernel. Start them with `tests/run`.
//!
//! On the host, `--plan KERNEL [TEST ARGUMENTS]` prints the `qemu/run` options of each boot that the
//! chosen tests need. In such a boot the program runs that boot's tests, one at a time.

#[macro_use]
mod suite;
mod cases;
mod runner;
mod support;

use anyhow::{ensure, Context, Result};
use libtest_mimic::{Arguments, Trial};
use std::process::ExitCode;
use std::{env, fs};
use suite::{BOOTS, KERNELS};

/// The kernel argument `guest_tests=KERNEL,BOOT`. Its absence also keeps the tests, which suspend
/// and lock down the machine, away from any that was not booted for them.
const MARKER: &str = "guest_tests=";

fn main() -> Result<ExitCode> {
    let words: Vec<_> = env::args().collect();
    if words.get(1).is_some_and(|word| word == "--plan") {
        let kernel = words.get(2).context("--plan needs a kernel")?;
        // The kernel's name stands in for the program's.
        plan(kernel, Arguments::from_iter(&words[2..]))?;
        return Ok(ExitCode::SUCCESS);
    }
    if words.get(1).is_some_and(|word| word == "--failing") {
        support::failing::run(&words[2..])?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let command_line = fs::read_to_string("/proc/cmdline")?;
    let (kernel, boot) = command_line
        .split_whitespace()
        .find_map(|word| word.strip_prefix(MARKER)?.split_once(','))
        .context("these tests run only in a guest that tests/run has started")?;
    runner::capture_panics();
    let trials = trials(kernel, boot, &arguments.filter.take(), arguments.exact);
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

fn plan(kernel: &str, mut arguments: Arguments) -> Result<()> {
    let filter = arguments.filter.take();
    ensure!(
        KERNELS.contains(&kernel),
        "{kernel} is not one of {KERNELS:?}"
    );
    let runs = |trial: &Trial| !arguments.is_filtered_out(trial) && !arguments.is_ignored(trial);
    let mut boots = BOOTS.to_vec();
    boots.retain(|boot| {
        trials(kernel, boot.name, &filter, arguments.exact)
            .iter()
            .any(runs)
    });
    ensure!(!boots.is_empty(), "no test for {kernel} matches");
    for boot in boots {
        println!("--append {MARKER}{kernel},{} {}", boot.name, boot.options);
    }
    Ok(())
}

/// `filter` can be several, with commas between.
fn trials(kernel: &str, boot: &str, filter: &Option<String>, is_exact: bool) -> Vec<Trial> {
    let is_named = |name: &str| {
        let mut parts = filter.as_deref().unwrap_or(name).split(',');
        parts.any(|part| name == part || (!is_exact && name.contains(part)))
    };
    let tests = cases::all().into_iter().filter(|test| is_named(test.name));
    tests
        .filter(|test| test.kernels.contains(&kernel) && test.boot.name == boot)
        .map(|test| {
            let is_slow =
                test.is_slow || test.boot.stress || (test.is_slow_on_debug && kernel == "debug");
            Trial::test(test.name, move || runner::run(test)).with_ignored_flag(is_slow)
        })
        .collect()
}
