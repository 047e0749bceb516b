// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs one test from a known state.

use crate::selection::tests_on;
use crate::suite::{Test, COUNTED};
use crate::support::{self, kernel, modules, task};
use anyhow::{ensure, Context, Result};
use libtest_mimic::Failed;
use rftrace_testkit::{matrix::Tier, pin_to};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem, panic};

/// For hangs, so far above what any test needs under a slow emulator.
const TIME_LIMIT_SECONDS: u32 = 600;
const WORTH_MENTIONING: Duration = Duration::from_secs(1);

static PANICS: Mutex<String> = Mutex::new(String::new());

/// Keeps panic messages, from any thread, for the list of failures.
pub fn capture_panics() {
    panic::set_hook(Box::new(|panic| {
        *PANICS.lock().unwrap() += &format!("{panic}\n");
    }));
}

pub fn run(test: Test, tier: Tier) -> Result<(), Failed> {
    if tier != Tier::Stress {
        // SAFETY: The handler makes only calls that are safe in one, and `alarm` takes no pointer.
        unsafe {
            libc::signal(libc::SIGALRM, give_up as extern "C" fn(_) as usize);
            libc::alarm(TIME_LIMIT_SECONDS);
        }
    }
    let start = Instant::now();
    let outcome = spawn(test, tier)?.join();
    if start.elapsed() > WORTH_MENTIONING {
        print!("({:.1?}) ", start.elapsed());
    }

    let panics = mem::take(&mut *PANICS.lock().unwrap());
    let reason = match outcome {
        Ok(Ok(())) if panics.is_empty() => return Ok(()),
        Ok(Err(error)) => format!("{panics}{error:#}"),
        _ => panics,
    };
    // The list of failures could be an hour away, and a boot that times out never prints it.
    eprintln!("\n{reason}");
    Err(reason.into())
}

/// Runs, as part of the present test, those of this kernel whose names begin with one of `prefixes`.
pub fn repeat(prefixes: &[&str]) -> Result<()> {
    let all = tests_on(kernel::name(), kernel::hook())?;
    for prefix in prefixes {
        let named = Vec::from_iter(all.iter().filter(|(test, _)| test.name.starts_with(prefix)));
        ensure!(!named.is_empty(), "no test's name begins with {prefix}");
        for &(test, tier) in named {
            task::join(spawn(test, tier)?).context(test.name)?;
        }
    }
    Ok(())
}

/// Each test has a new thread named `tester` on CPU 0, so its name and place are its own to change.
fn spawn(test: Test, tier: Tier) -> io::Result<JoinHandle<Result<()>>> {
    let tester = thread::Builder::new().name("tester".into());
    tester.spawn(move || prepare_and_run(test, tier))
}

/// Ends the program, with the name of the test that hangs as its last line.
extern "C" fn give_up(_: libc::c_int) {
    let message = b"FAILED: it has run out of time\n";
    // SAFETY: The pointer and the length are those of one slice.
    unsafe {
        libc::write(libc::STDOUT_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1)
    }
}

fn prepare_and_run(test: Test, tier: Tier) -> Result<()> {
    pin_to(0)?;
    // The stress tests begin with the kernel's own timing.
    if tier != Tier::Stress {
        support::system::shorten_grace_periods();
    }
    if test.boot == COUNTED {
        support::system::outrank_others()?;
    }
    modules::prepare(test.starts_loaded)?;
    if test.starts_loaded {
        support::reset()?;
    }
    (test.body)()
}
