// SPDX-License-Identifier: MIT OR Apache-2.0

//! rftrace's tests that need a running kernel. Start them with `tests/run`.
//!
//! On the host, `--plan KERNEL [TEST ARGUMENTS]` prints the `qemu/run` options of each boot that the
//! chosen tests need. In such a boot the program runs that boot's tests, one at a time.

#[macro_use]
mod suite;
mod cases;
mod runner;
mod selection;
mod support;

use anyhow::{ensure, Context, Result};
use libtest_mimic::{Arguments, Trial};
use rftrace_testkit::matrix::Hook;
use selection::Selection;
use std::env;
use std::process::ExitCode;
use suite::{Boot, BOOTS};
use support::kernel::{Guest, MARKER};

fn main() -> Result<ExitCode> {
    let words: Vec<_> = env::args().collect();
    match &words[1..] {
        // Parsing skips the first word, as the program's name.
        [mode, kernel, ..] if mode == "--plan" => plan(kernel, &Arguments::from_iter(&words[2..]))?,
        [mode, program @ ..] if mode == "--failing" => support::failing::run(program)?,
        [mode, script] if mode == "--exec" => support::task::exec_in_second_thread(script)?,
        _ => return run_boot(Arguments::from_args()),
    }
    Ok(ExitCode::SUCCESS)
}

/// Takes the hooks from `RFTRACE_HOOKS`, with commas between them.
fn plan(kernel: &str, arguments: &Arguments) -> Result<()> {
    let mut has_tests = false;
    for word in env::var("RFTRACE_HOOKS")
        .context("RFTRACE_HOOKS")?
        .split(',')
    {
        let hook = word.parse()?;
        let Selection { tests, available } = Selection::new(kernel, hook, arguments)?;
        let count = tests.len();
        eprintln!("rftrace: running {count} of this kernel's {available} tests under hook={word}");
        has_tests |= count > 0;
        // The `rftrace` command passes this on when it loads the module.
        let forcing = match hook {
            Hook::Auto => "",
            Hook::Ftrace => " --append rftrace.hook=ftrace",
        };
        for boot @ Boot { name, options } in BOOTS {
            if tests.iter().any(|(test, _)| test.boot == boot) {
                println!("--append {MARKER}{kernel},{name},{word} {options}{forcing}");
            }
        }
    }
    ensure!(has_tests, "no test for {kernel} matches");
    Ok(())
}

fn run_boot(mut arguments: Arguments) -> Result<ExitCode> {
    let Guest { kernel, boot, hook } = Guest::running()?;
    let mut tests = Selection::new(&kernel, hook, &arguments)?.tests;
    tests.retain(|(test, _)| test.boot.name == boot);
    let trial =
        |(test, tier): (suite::Test, _)| Trial::test(test.name, move || runner::run(test, tier));

    // The selection has applied the filter, which libtest would not split at its commas.
    (arguments.filter, arguments.test_threads) = (None, Some(1));
    runner::capture_panics();
    Ok(libtest_mimic::run(&arguments, tests.into_iter().map(trial).collect()).exit_code())
}
