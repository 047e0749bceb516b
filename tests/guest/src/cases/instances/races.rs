// SPDX-License-Identifier: MIT OR Apache-2.0

//! `mkdir` and `rmdir` against opens, callbacks, each other and `rmmod`. The kernel's own checks
//! give much of the verdict, so these say most on the debug kernel.

use super::model::{start_small, RECORDING_TRACERS};
use crate::support::background::{Repeat, Storm};
use crate::support::system::GONE;
use crate::support::*;
use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::Arc;

tests![
    rmdir_races_with_opens_and_callbacks,
    mkdir_and_rmdir_race_with_each_other_and_rmmod.unloaded(),
];

fn rmdir_races_with_opens_and_callbacks() -> Result<()> {
    race_rmdir_with_opens(4)
}

fn mkdir_and_rmdir_race_with_each_other_and_rmmod() -> Result<()> {
    race_with_unloads(3)
}

/// Whether something worked. It may fail with one of `harmless`, or because its file has gone.
fn worked<T>(result: Result<T, impl Into<anyhow::Error>>, harmless: &[Errno]) -> bool {
    let Some(errno) = errno_of(result) else {
        return true;
    };
    assert!(
        GONE.contains(&errno) || harmless.contains(&errno),
        "{errno}"
    );
    false
}

/// Repeats `step` on each CPU, and counts the times that it worked. One runs beside the test, and
/// the other preempts it or is preempted by it.
struct Rivals {
    successes: Arc<AtomicU32>,
    _threads: [Repeat; 2],
}

impl Rivals {
    fn start(step: impl Fn(&mut fastrand::Rng) -> bool + Copy + Send + 'static) -> Result<Self> {
        let (successes, mut rng) = (Arc::new(AtomicU32::new(0)), seeded()?);
        let threads = [0, 1].map(|cpu| {
            let (successes, mut rng) = (successes.clone(), rng.fork());
            Repeat::on(cpu, move || {
                successes.fetch_add(step(&mut rng).into(), Relaxed);
                sleep(Duration::from_micros(rng.u64(..2000)));
                Ok(())
            })
        });
        Ok(Self {
            successes,
            _threads: threads,
        })
    }

    fn await_successes(&self, count: u32) -> Result<()> {
        let enough = self.successes.load(Relaxed) + count;
        wait_until("the rivals succeed", || {
            Ok(self.successes.load(Relaxed) >= enough)
        })
    }
}

pub fn race_rmdir_with_opens(rounds: usize) -> Result<()> {
    let raced = RFTRACE.instance("raced");
    let _caller = Repeat::on(1, || run("tree 5").and_then(|()| run("sleep 300")));
    let _storm = Storm::start(5000)?;
    let openers = Rivals::start(move |rng| {
        let files = [
            "tracing_on",
            "per_cpu/cpu0/trace",
            "call_graph",
            "trace_pipe",
        ];
        match rng.u8(..8) {
            0 => worked(
                fs::read_dir(raced.path("options")).map(Iterator::count),
                &[],
            ),
            // Until `mkdir` has made the file, this tries to create it.
            1 => worked(raced.set("trace_marker", "here"), &[Errno::ACCESS]),
            _ => worked(raced.open(pick(rng, &files)), &[Errno::BUSY]),
        }
    })?;

    for (round, tracer) in (0..rounds).zip(RECORDING_TRACERS.iter().cycle()) {
        // ftrace and fgraph call a lone user in another way than several.
        if round % 6 == 2 {
            RFTRACE.start("function_graph", FUNCTIONS)?;
        } else if round % 6 == 0 {
            RFTRACE.set("current_tracer", "nop")?;
        }
        let instance = Instance::create("raced")?;
        instance.set("buffer_size_kb", 4)?;
        start_small(*instance, tracer, FUNCTIONS)?;
        openers.await_successes(10)?;
        wait_until("no file is open", || {
            Ok(worked(instance.remove(), &[Errno::BUSY]))
        })?;
        assert!(!instance.path("").exists());
    }
    Ok(())
}

pub fn race_with_unloads(rounds: u32) -> Result<()> {
    let instances = ["a", "b"].map(|name| RFTRACE.instance(name));
    let _caller = Repeat::on(1, || run("tree 5").and_then(|()| run("sleep 300")));
    // They go on during loads and unloads, when `instances/` is briefly a plain directory.
    let rivals = Rivals::start(move |rng| {
        let instance = pick(rng, &instances);
        let has_made = worked(
            fs::create_dir(instance.path("")),
            &[Errno::EXIST, Errno::PERM],
        );
        if has_made && rng.u8(..4) == 0 {
            // If a rival replaces the instance in between, one write would trace everything.
            if let Ok(_pin) = instance.open("tracing_on") {
                worked(instance.start(pick(rng, &TRACERS).name(), FUNCTIONS), &[]);
            }
        }
        worked(
            fs::remove_dir(pick(rng, &instances).path("")),
            &[Errno::BUSY, Errno::PERM],
        )
    })?;

    for _ in 0..rounds {
        modules::load("tracer=nop buffer_size_kb=1")?;
        rivals.await_successes(6)?;
        wait_until("the module is not in use", || {
            Ok(worked(modules::unload(), &[Errno::WOULDBLOCK]))
        })?;
        modules::assert_nothing_left()?;
    }
    Ok(())
}
