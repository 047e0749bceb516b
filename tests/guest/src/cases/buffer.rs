// SPDX-License-Identifier: MIT OR Apache-2.0

//! `buffer_size_kb`: what a buffer holds, what it costs, and resizing.

use crate::support::system::memory_kb;
use crate::support::*;

tests![
    sizes_read_back_for_each_cpu,
    a_call_takes_at_most_sixteen_bytes,
    a_buffer_takes_about_the_memory_that_it_says,
    growing_keeps_everything,
    shrinking_keeps_the_newest,
    a_size_beyond_free_memory_is_refused,
];

fn sizes() -> Result<String> {
    let files = ["", "per_cpu/cpu0/", "per_cpu/cpu1/"];
    files
        .map(|folder| RFTRACE.read(&format!("{folder}buffer_size_kb")))
        .into_iter()
        .collect()
}

fn sizes_read_back_for_each_cpu() -> Result<()> {
    RFTRACE.set("buffer_size_kb", 77)?;
    assert_eq!(sizes()?, "77\n77\n77\n");
    RFTRACE.set("per_cpu/cpu1/buffer_size_kb", 1)?;
    assert_eq!(sizes()?, "X\n77\n1\n");

    Tracer::Function.start()?;
    for cpu in [0, 1] {
        pin_to(cpu)?;
        run("leaves 4000")?;
    }
    assert_eq!(RFTRACE.cpu_stats(0)?.lost(), 0);
    assert!(RFTRACE.cpu_stats(1)?.lost() > 0);

    RFTRACE.set("per_cpu/cpu0/buffer_size_kb", 1)?;
    assert_eq!(sizes()?, "1\n1\n1\n");
    Ok(())
}

fn a_call_takes_at_most_sixteen_bytes() -> Result<()> {
    for tracer in TRACERS {
        tracer.start()?;
        for kilobytes in [1, 7, 64, 1408] {
            let calls = kilobytes * 1024 / 16;
            RFTRACE.set("buffer_size_kb", kilobytes)?;
            RFTRACE.truncate("trace")?;
            run(format!("leaves {calls}"))?;
            let full = RFTRACE.stats()?;
            assert_eq!(full.entries, tracer.events(calls), "{kilobytes} KB");
            assert!(full.bytes > 0);

            run(format!("leaves {}", calls + 5000))?;
            let wrapped = RFTRACE.stats()?;
            assert!(wrapped.overrun > 0, "{kilobytes} KB: {wrapped:?}");
            assert!(
                wrapped.entries >= full.entries,
                "{kilobytes} KB: {wrapped:?}"
            );
        }
    }
    Ok(())
}

/// Without this, the test above would pass with buffers larger than they claim. KASAN's shadow
/// memory and quarantine would blur the figures.
fn a_buffer_takes_about_the_memory_that_it_says() -> Result<()> {
    const KILOBYTES: u64 = 50_000;
    let before = memory_kb("VmallocUsed")?;
    RFTRACE.set("per_cpu/cpu0/buffer_size_kb", KILOBYTES + 1408)?;
    let taken = memory_kb("VmallocUsed")? - before;
    assert!(taken.abs_diff(KILOBYTES) < KILOBYTES / 20, "{taken} KB");
    Ok(())
}

fn growing_keeps_everything() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    RFTRACE.set("buffer_size_kb", 16)?;
    Tracer::Graph.start()?;
    sleeper.park()?;
    run("tree 100")?;
    let before = RFTRACE.read("trace")?;
    RFTRACE.set("buffer_size_kb", 128)?;
    assert_eq!(RFTRACE.read("trace")?, before);

    run("tree 1000")?;
    sleeper.release()?;
    let trace = RFTRACE.graph_trace()?;
    assert_eq!(trace.count("wl_tree [workload]"), 1100);
    assert_eq!(trace.event_count(), 2 * (1100 * 6 + 3));
    let last = trace.calls().last().unwrap();
    assert!(last.cpu == 1 && last.duration.is_some(), "{last:?}");
    Ok(())
}

fn shrinking_keeps_the_newest() -> Result<()> {
    Tracer::Function.start()?;
    run("tree 1000")?;
    let all: Vec<_> = RFTRACE.function_trace()?.events().cloned().collect();
    RFTRACE.set("buffer_size_kb", 8)?;

    let trace = RFTRACE.function_trace()?;
    let kept: Vec<_> = trace.events().cloned().collect();
    assert!((8 * 64..6000).contains(&kept.len()), "{}", kept.len());
    assert_same(&kept, &all[6000 - kept.len()..]);
    assert_eq!(trace.lost_in_text(), 6000 - kept.len() as u64);
    assert_eq!(RFTRACE.stats()?.seen(), 6000);
    Ok(())
}

/// `qemu/run` fails the run if the OOM killer wakes.
fn a_size_beyond_free_memory_is_refused() -> Result<()> {
    Tracer::Function.start()?;
    run("tree 1")?;
    let enough_for_one_cpu = memory_kb("MemAvailable")? * 6 / 10;
    for (file, kilobytes) in [
        ("buffer_size_kb", 4_000_000),
        ("buffer_size_kb", enough_for_one_cpu),
        ("per_cpu/cpu1/buffer_size_kb", memory_kb("MemTotal")?),
    ] {
        assert_refused(file, kilobytes.to_string(), Errno::NOMEM)?;
    }
    run("tree 1")?;
    assert_eq!(RFTRACE.function_trace()?.calls(), TREE_CALLS.repeat(2));
    Ok(())
}
