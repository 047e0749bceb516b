// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writes traces of two sizes, and measures the CPU time and the memory of `rftrace report` on them.

mod random;
mod repeated;

use random::Kind;
use std::{
    env,
    error::Error,
    fs,
    io::Read,
    process::{Command, ExitCode, Stdio},
};

const SIZES: [u64; 2] = [5_000_000, 50_000_000];
const RUNS: usize = 5;

const MIN_CALLS_PER_SECOND: f64 = 20e6;
const MAX_MEGABYTES: f64 = 200.0;
/// For ten times the calls: ten, and a margin for noise.
const MAX_GROWTH: f64 = 12.0;

/// The seconds of CPU and the peak megabytes of one report, which must count every call.
fn measure(rftrace: &str, path: &str, calls: u64) -> Result<(f64, f64), Box<dyn Error>> {
    let mut command = Command::new(rftrace);
    let child = command
        .args(["report", "--json", "-i", path])
        .stdout(Stdio::piped())
        .spawn()?;
    let (pid, mut json, mut status) = (child.id() as i32, Vec::new(), 0);
    child.stdout.ok_or("no output")?.read_to_end(&mut json)?;
    // SAFETY: `rusage` holds only integers, and `wait4` is given pointers to live values.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    if (waited, status) != (pid, 0)
        || serde_json::from_slice::<serde_json::Value>(&json)?["calls"] != calls
    {
        return Err("the report failed, or counted wrongly".into());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok((
        seconds(usage.ru_utime) + seconds(usage.ru_stime),
        usage.ru_maxrss as f64 * 1024.0 / 1e6,
    ))
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let Ok([_, rftrace, recording, path]) = <[_; 4]>::try_from(env::args().collect::<Vec<_>>())
    else {
        return Err("usage: rftrace-bench-readers RFTRACE RECORDING SCRATCH_FILE".into());
    };
    println!("rftrace report: CPU time, median of {RUNS} runs");
    println!("trace                 calls  bytes/call  seconds  Mcalls/s  peak MB  growth");
    let report = Command::new(&rftrace)
        .args(["report", "--json", "-i", &recording])
        .output()?;
    let recorded = serde_json::from_slice::<serde_json::Value>(&report.stdout)?["calls"].as_u64();
    let recorded = recorded
        .filter(|&it| it > 0)
        .ok_or("the recording has no calls")?;
    let mut misses = 0;
    for kind in [None, Some(Kind::Kernel), Some(Kind::User)] {
        let mut smaller = None;
        for size in SIZES {
            let copies = SIZES[0].div_ceil(recorded) * (size / SIZES[0]);
            let calls = match kind {
                Some(kind) => random::write(&path, kind, size)?,
                None => repeated::write(&path, &recording, copies).map(|()| copies * recorded)?,
            };
            let runs = (0..RUNS).map(|_| measure(&rftrace, &path, calls));
            let mut runs = runs.collect::<Result<Vec<_>, _>>()?;
            runs.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (seconds, megabytes) = (
                runs[RUNS / 2].0,
                runs.iter().map(|run| run.1).fold(0.0, f64::max),
            );
            let (rate, bytes) = (
                calls as f64 / seconds,
                fs::metadata(&path)?.len() as f64 / calls as f64,
            );
            let growth = smaller.replace(seconds).map(|smaller| seconds / smaller);
            let is_met = rate >= MIN_CALLS_PER_SECOND
                && megabytes < MAX_MEGABYTES
                && growth.is_none_or(|it| it <= MAX_GROWTH);
            misses += u32::from(!is_met);
            println!(
                "{:17} {calls:9} {bytes:11.2} {seconds:8.3} {:9.1} {megabytes:8.1} {:>7}  {}",
                kind.map_or("recorded".into(), |it| format!("random, {it:?}")
                    .to_lowercase()),
                rate / 1e6,
                growth.map_or(String::new(), |growth| format!("{growth:.1}x")),
                if is_met { "met" } else { "MISSED" },
            );
        }
    }
    fs::remove_file(path)?;
    Ok(if misses == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
