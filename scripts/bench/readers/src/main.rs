// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writes traces of two sizes, and measures the CPU time and the memory of `rftrace report` on them.

use rftrace_core::{
    record::{self, Call, FunctionId, Outcome, Task},
    table::function_address,
};
use rftrace_file::{Note, Object, PageBuilder, Space, Stream, Symbol, Writer};
use std::{
    env,
    error::Error,
    fs::{self, File},
    io::{self, Read},
    process::{Command, ExitCode, Stdio},
};

const FUNCTIONS: u64 = 3000;
const TREES: u64 = 400;
const TASKS: u64 = 16;
const CPUS: u64 = 4;
const SIZES: [u64; 2] = [5_000_000, 50_000_000];
const RUNS: usize = 5;

const MIN_CALLS_PER_SECOND: f64 = 20e6;
const MAX_MEGABYTES: f64 = 200.0;
/// Ten, and a margin for noise.
const MAX_GROWTH: f64 = 12.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Kernel,
    KernelWithValues,
    User,
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) % limit
    }
}

fn id(function: u64) -> FunctionId {
    FunctionId::new(64 + function as u32 * 64)
}

/// Adds a call's entry, what it calls, and its exit.
fn grow(random: &mut Random, depth: u32, events: &mut Vec<(Call, bool)>) {
    let call = Call {
        function: id(random.below(FUNCTIONS)),
        depth,
    };
    events.push((call, true));
    for _ in 0..random.below(u64::from(6_u32.saturating_sub(depth / 2).max(1))) {
        grow(random, depth + 1, events);
    }
    events.push((call, false));
}

/// Tasks run side by side, each a random series of trees. Returns the number of calls.
fn write(path: &str, kind: Kind, least_calls: u64) -> io::Result<u64> {
    let mut random = Random(1);
    let mut trees = vec![Vec::new(); TREES as usize];
    trees.iter_mut().for_each(|tree| grow(&mut random, 0, tree));
    let space = Space((kind == Kind::User).into());
    let lanes = if kind == Kind::User { TASKS } else { CPUS };
    let mut builders: Vec<_> = (0..lanes).map(|_| (PageBuilder::default(), 0)).collect();
    let (mut writer, mut calls) = (Writer::new(File::create(path)?)?, 0);
    while calls < least_calls {
        let (pid, tree) = (random.below(TASKS), &trees[random.below(TREES) as usize]);
        let task = Task {
            pid: pid as u32 + 1,
            ..Task::default()
        };
        let (builder, time) = &mut builders[(pid % lanes) as usize];
        for &(call, is_entry) in tree {
            *time += 20 + random.below(200);
            let outcome = Outcome {
                value: Some(call.function.bits().into()),
                ..Outcome::default()
            };
            match (is_entry, kind) {
                (true, _) => builder.push(*time, task, &record::entry(call)),
                (_, Kind::KernelWithValues) => {
                    builder.push(*time, task, record::returned(call, outcome, &mut [0; 4]))
                }
                _ => builder.push(*time, task, &record::exit(call)),
            }
        }
        calls += tree.len() as u64 / 2;
        writer.pages(
            Stream {
                space,
                number: (pid % lanes) as u32,
            },
            &builder.take_full(),
        )?;
    }
    for (number, (builder, _)) in (0..).zip(&mut builders) {
        writer.pages(Stream { space, number }, &builder.take_all())?;
    }
    let symbol = |function| {
        let address = if kind == Kind::User {
            id(function).bits().into()
        } else {
            function_address(id(function))
        };
        Symbol::new(address, 4, format!("function_{function}"))
    };
    let symbols = (0..FUNCTIONS).map(symbol).collect();
    writer.note(&Note::Object(Object {
        space,
        symbols,
        ..Object::default()
    }))?;
    writer.finish().map(|_| calls)
}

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
    let Ok([_, rftrace, path]) = <[_; 3]>::try_from(env::args().collect::<Vec<_>>()) else {
        return Err("usage: rftrace-bench-readers RFTRACE SCRATCH_FILE".into());
    };
    println!("rftrace report: CPU time, median of {RUNS} runs");
    println!("trace                 calls  bytes/call  seconds  Mcalls/s  peak MB  growth");
    let mut misses = 0;
    for kind in [Kind::Kernel, Kind::KernelWithValues, Kind::User] {
        let mut smaller = None;
        for size in SIZES {
            let calls = write(&path, kind, size)?;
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
                format!("{kind:?}"),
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
