// SPDX-License-Identifier: MIT OR Apache-2.0

//! Everything at once that patches no kernel text, with every event accounted for.

use super::background::{Repeat, Storm};
use super::task::join;
use super::*;
use std::io::{ErrorKind, Read};
use std::sync::{Arc, Mutex};
use std::thread;

/// Makes `trees` trees on each CPU while interrupts arrive, the buffers change their size and mode,
/// and both `trace` and `trace_pipe` are read. `tracer` must be running on the workload's functions.
/// Returns the number of events.
pub fn hammer(tracer: Tracer, cpus: usize, trees: u64, mut rng: fastrand::Rng) -> Result<u64> {
    const BATCH: u64 = 250;
    RFTRACE.set("buffer_size_kb", 16)?;
    RFTRACE.truncate("trace")?;
    let pipe = Arc::new(pipe::open_nonblocking("trace_pipe")?);
    let piped = Arc::new(Mutex::new(Vec::new()));

    let (file, text) = (pipe.clone(), piped.clone());
    let consumer = Repeat::on(1, move || {
        let mut piece = [0; 8192];
        match (&*file).read(&mut piece) {
            Ok(length) => text.lock().unwrap().extend(&piece[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(millis(1)),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    });
    let viewer = Repeat::on(0, move || {
        tracer.count_events(&RFTRACE.read("trace")?).map(drop)
    });
    let resizer = Repeat::on(1, move || {
        sleep(millis(rng.u64(1..20)));
        RFTRACE.set("options/overwrite", rng.u8(0..=1))?;
        RFTRACE.set("buffer_size_kb", rng.u32(1..=32))
    });
    let storm = Storm::start(1000)?;

    let write = move |cpu| {
        pin_to(cpu)?;
        (0..trees / BATCH).try_for_each(|_| {
            sleep(millis(1));
            run(format!("tree {BATCH}"))
        })
    };
    let writers = (0..cpus).map(|cpu| thread::spawn(move || write(cpu)));
    writers.collect::<Vec<_>>().into_iter().try_for_each(join)?;
    let interrupts: u64 = storm.stop()?.iter().sum();
    drop((consumer, viewer, resizer));

    let calls = cpus as u64 * trees * TREE_CALLS.len() as u64 + 2 * interrupts;
    let events = tracer.events(calls);
    let mut text = piped.lock().unwrap().split_off(0);
    text.extend(pipe::drain_by(&pipe, 1 << 16)?);
    let (counts, stats) = (
        tracer.count_events(&String::from_utf8(text)?)?,
        RFTRACE.stats()?,
    );
    assert_eq!(stats.seen(), events, "{tracer:?}: {stats:?}");
    assert_eq!(
        (stats.entries, stats.read, stats.lost()),
        (0, counts.shown, counts.lost),
        "{tracer:?}: entries, events read and events lost, in stats and in trace_pipe"
    );
    Ok(events)
}
