// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ring alone, on this machine's own CPU.

use crate::arch::{read_counter, COUNTER};
use crate::timing::median;
use anyhow::{ensure, Context, Result};
use rftrace_core::{
    probe::ring::{Cursor, EventSource, Policy, Ring},
    util::local::Local64,
};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::PAGE_WORDS,
    record::{self, Call, FunctionId, Task},
};
use std::hint::black_box;

const EVENTS: u32 = 10_000_000;
/// The module's default.
const PAGES: usize = 1408 / 4;

struct OneTask;

impl EventSource for OneTask {
    fn stamp(&self) -> Timestamp {
        Timestamp::ticks(read_counter())
    }

    fn task_hash(&self) -> u64 {
        black_box(1)
    }

    fn task(&self) -> Task {
        Task::default()
    }
}

pub fn run() -> Result<()> {
    let words = Vec::from_iter((0..PAGES * PAGE_WORDS).map(|_| Local64::new(0)));
    let ring = Ring::new(words, 0, Timebase::default()).context("making a ring")?;
    ring.set_policy(Policy::Overwrite);
    let function = FunctionId::new(4);
    let appending = median(|| {
        for _ in 0..EVENTS {
            let mut event = record::entry(black_box(Call { function, depth: 0 }));
            if !ring.try_append(&OneTask, &mut event) {
                ring.append(&OneTask, &event);
            }
        }
        Ok(())
    })?;
    let reading = median(|| {
        (0..EVENTS).for_each(|_| _ = black_box(OneTask.stamp()));
        Ok(())
    })?;
    ensure!(
        Cursor::default().is_behind(&ring.end()),
        "nothing was recorded"
    );
    let [appending, reading] = [appending, reading].map(|time| time / f64::from(EVENTS));
    println!(
        "The ring on this machine: {appending:.1} ns per event; {COUNTER} alone takes {reading:.1}"
    );
    Ok(())
}
