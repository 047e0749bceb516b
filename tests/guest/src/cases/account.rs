// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each command's times, against those of the same calls while nothing is traced.

use super::cli_kernel::shell::Shell;
use crate::suite::COUNTED;
use crate::support::{background::Process, *};
use rustix::process::Signal;
use std::process::Command;

tests![
    record_gives_the_untraced_times.in_boot(COUNTED),
    top_gives_the_untraced_times.in_boot(COUNTED),
    slow_gives_the_untraced_times.in_boot(COUNTED),
    fetch_programs_and_lines_are_taken_out.in_boot(COUNTED),
    unfiltered_record_gives_them_too.in_boot(COUNTED),
    unfiltered_top_gives_them_too.in_boot(COUNTED),
    unfiltered_slow_gives_them_too.in_boot(COUNTED),
    self_times_add_up_to_the_untraced_cpu_time.in_boot(COUNTED),
];

/// How many children each caller has, and how often it is called.
const CALLERS: [(u64, u64); 5] = [(1, 4000), (10, 500), (100, 50), (1000, 10), (10_000, 3)];

/// When another task competes for the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Hog {
    Never,
    DuringTheCalls,
    /// During the calibration too. It also spins through every grace period, which takes seconds.
    Always,
}

/// A command's options, and the competition.
type Way = (&'static str, Hog);

/// `top` takes the first four.
const FILTERED: [Way; 6] = [
    ("-l 'wl_*'", Hog::DuringTheCalls),
    ("-l 'wl_*' -a", Hog::Never),
    ("-l 'wl_*' -g 'workload_callers'", Hog::Never),
    ("-l 'wl_*' -g 'wl_caller_*'", Hog::DuringTheCalls),
    ("-l 'wl_*' -A", Hog::Never),
    ("-l 'wl_*' --show wl_leaf:arg1", Hog::Never),
];
/// A fetch program runs at each child's entry.
const FETCHING: [Way; 2] = [
    ("-l 'wl_*' --show wl_small:arg1", Hog::Never),
    (
        "-l 'wl_*' -g 'workload_callers' --if 'wl_small:arg1 == -1'",
        Hog::Never,
    ),
];
/// What each such run may leave in its caller, of the more than 1300 ns that it takes.
const FETCH_ALLOWANCE_NS: f64 = 25.0;
const UNFILTERED: [Way; 2] = [("", Hog::Never), ("", Hog::Always)];

fn record_gives_the_untraced_times() -> Result<()> {
    check_record(&FILTERED)
}

fn top_gives_the_untraced_times() -> Result<()> {
    check_top(&FILTERED[..4])
}

fn slow_gives_the_untraced_times() -> Result<()> {
    check_slow(&FILTERED)
}

fn fetch_programs_and_lines_are_taken_out() -> Result<()> {
    check_record(&FETCHING)?;
    check_record(&[("-l 'wl_*' --lines", Hog::Never)])?;
    check_slow(&FETCHING)
}

fn unfiltered_record_gives_them_too() -> Result<()> {
    check_record(&UNFILTERED)
}

fn unfiltered_top_gives_them_too() -> Result<()> {
    check_top(&UNFILTERED)
}

fn unfiltered_slow_gives_them_too() -> Result<()> {
    check_slow(&UNFILTERED)
}

fn command(children: u64, calls: u64) -> String {
    format!("callers {}", calls * 100_000 + children)
}

/// The nanoseconds of one call. The least of a few rounds has no timer's tick.
fn untraced(children: u64) -> Result<f64> {
    let time = |calls| -> Result<f64> {
        let command = command(children, calls);
        let rounds = (0..8).map(|_| timed(|| run(&command)));
        let least = rounds.collect::<Result<Vec<_>>>()?.into_iter().min();
        Ok(least.context("no round")?.as_nanos() as f64)
    };
    // Numbers of one length take equally long to parse.
    let (few, many) = if children < 1000 { (100, 300) } else { (1, 3) };
    // A turn of the loop around the call takes two instructions.
    Ok((time(many)? - time(few)?) / (many - few) as f64 - 2.0)
}

/// Traces all callers in each way, after `scale` has changed their numbers of calls. `running` gets
/// the options and the command, and returns a function that gives a caller's mean running time.
fn compare<F: Fn(&str) -> Result<f64>>(
    ways: &[Way],
    scale: fn(u64) -> u64,
    running: impl Fn(&Shell, &str) -> Result<F>,
) -> Result<()> {
    let shell = Shell::new()?;
    let truths = CALLERS.map(|(children, _)| untraced(children));
    let truths = truths.into_iter().collect::<Result<Vec<_>>>()?;
    let calls = CALLERS.map(|(children, calls)| command(children, scale(calls)));
    let calls = calls
        .map(|line| format!("echo {line} >/dev/workload"))
        .join("; ");
    let (mut faults, mut worst) = (Vec::new(), 0_f64);
    for &(options, when) in ways {
        let hog = Process::spawn(Command::new("sh").args(["-c", "while :; do :; done"]))?;
        if when != Hog::Always {
            hog.signal(Signal::STOP)?;
        }
        let script = match when {
            Hog::DuringTheCalls => format!("kill -CONT {0}; {calls}; kill -STOP {0}", hog.0.id()),
            _ => calls.clone(),
        };
        let of_caller = running(&shell, &format!("{options} -- sh -c '{script}'"))?;
        for ((children, _), truth) in CALLERS.iter().zip(&truths) {
            let shown = of_caller(&format!("wl_caller_of_{children}"))?;
            let error = (shown / truth - 1.0).abs();
            worst = worst.max(error);
            let runs = if FETCHING.contains(&(options, when)) {
                *children
            } else {
                0
            };
            if error > f64::max(0.1, FETCH_ALLOWANCE_NS * runs as f64 / truth) {
                let way = format!("[{options}], hog {when:?}, {children} children");
                faults.push(format!("{way}: {shown:.1} ns for {truth:.1}"));
            }
        }
    }
    print!("(off by {:.1}% at most) ", worst * 100.0);
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// The values of a key in the rows of `report --json`, with the rows' names.
fn column<'a>(report: &'a str, key: &str) -> Vec<(&'a str, f64)> {
    let values = |key: &str| {
        let start = format!("      \"{key}\": ");
        let found = report.lines().filter_map(|line| line.strip_prefix(&start));
        Vec::from_iter(found.map(|value| value.trim_matches(['"', ','])))
    };
    let rows = values("name").into_iter().zip(values(key));
    Vec::from_iter(rows.filter_map(|(name, value)| Some((name, value.parse().ok()?))))
}

fn check_record(ways: &[Way]) -> Result<()> {
    compare(
        ways,
        |calls| calls,
        |shell, arguments| {
            shell.ok(&format!("rftrace record -b 8192 {arguments}"))?;
            let report = shell.report()?;
            Ok(move |caller: &str| {
                let value = |key| {
                    let found = column(&report, key).into_iter().find(|row| row.0 == caller);
                    Ok::<_, anyhow::Error>(
                        found.with_context(|| format!("no {key} for {caller}"))?.1,
                    )
                };
                Ok(
                    (value("total_ns")? - value("sleep_ns")? - value("interrupt_ns")?)
                        / value("calls")?,
                )
            })
        },
    )
}

/// The nanoseconds of each duration in a line, such as `~1.5 us`.
fn durations(line: &str) -> Vec<f64> {
    let words = Vec::from_iter(line.split_whitespace());
    let duration = |pair: &[&str]| {
        let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];
        let unit = pair[1].trim_end_matches([',', ':', ';']);
        let (_, scale) = units.into_iter().find(|(name, _)| *name == unit)?;
        Some(pair[0].trim_start_matches('~').parse::<f64>().ok()? * scale)
    };
    words.windows(2).filter_map(duration).collect()
}

/// The cells of `top`'s row for a function.
fn row<'a>(table: &'a str, function: &str) -> Result<&'a str> {
    let is_its = |line: &&str| line.split_whitespace().any(|word| word == function);
    let found = table.lines().rfind(is_its);
    found.with_context(|| format!("no row for {function} in {table}"))
}

fn check_top(ways: &[Way]) -> Result<()> {
    // A tick inside the fast path moves a few microseconds between a caller's self time and its
    // child's. In one round that is several percent.
    const ROUNDS: u64 = 8;
    compare(
        ways,
        |calls| ROUNDS * calls,
        |shell, arguments| {
            let table = shell
                .ok(&format!("rftrace top -i 100s --rows 9999 {arguments}"))?
                .out;
            // `top` has no column for interrupts, but self times have none in them.
            Ok(move |caller: &str| {
                let own = |function| Ok::<_, anyhow::Error>(durations(row(&table, function)?)[0]);
                let children: u64 = caller["wl_caller_of_".len()..].parse()?;
                let (_, calls) = CALLERS
                    .iter()
                    .find(|it| it.0 == children)
                    .context("a caller")?;
                let all_children: u64 = CALLERS
                    .iter()
                    .map(|(children, calls)| children * calls)
                    .sum();
                let child = own("wl_small")? / all_children as f64;
                Ok((own(caller)? / *calls as f64 + child * children as f64) / ROUNDS as f64)
            })
        },
    )
}

fn check_slow(ways: &[Way]) -> Result<()> {
    // Each call is printed as a tree, and a few give a median.
    compare(
        ways,
        |calls| calls.min(25),
        |shell, arguments| {
            let arguments = arguments.replace("-g 'workload_callers'", "");
            let trees = shell
                .ok(&format!(
                    "rftrace slow 1ns -b 8192 -g 'wl_caller_*' {arguments}"
                ))?
                .out;
            Ok(move |caller: &str| {
                let headings = trees
                    .lines()
                    .filter(|line| line.contains(&format!(": {caller} [workload] took ")));
                let running = |line: &str| durations(line.split_once(" running")?.0).pop();
                let mut times = Vec::from_iter(headings.filter_map(running));
                times.sort_by(f64::total_cmp);
                times
                    .get(times.len() / 2)
                    .copied()
                    .with_context(|| format!("no tree of {caller}"))
            })
        },
    )
}

fn self_times_add_up_to_the_untraced_cpu_time() -> Result<()> {
    let shell = Shell::new()?;
    let work = "dd if=/proc/kallsyms of=/dev/null bs=4k count=100";
    let time = |line: &str| -> Result<f64> {
        let rounds = (0..3).map(|_| timed(|| shell.ok(line).map(drop)));
        let least = rounds.collect::<Result<Vec<_>>>()?.into_iter().min();
        Ok(least.context("no round")?.as_nanos() as f64)
    };
    // Starting a program is partly the program's own work, which no kernel function accounts for.
    let idle = work.replace("count=100", "count=1");
    let truth = time(work)? - time(&idle)?;

    let recorded = |work: &str| -> Result<f64> {
        shell.ok(&format!("rftrace record -- {work}"))?;
        Ok(column(&shell.report()?, "self_ns")
            .iter()
            .map(|row| row.1)
            .sum())
    };
    let topped = |work: &str| -> Result<f64> {
        let table = shell
            .ok(&format!("rftrace top -i 100s --rows 9999 -- {work}"))?
            .out;
        let rows = table.lines().skip_while(|line| !line.contains("SELF"));
        Ok(rows
            .filter_map(|line| durations(line).first().copied())
            .sum())
    };
    let sums = [
        recorded(work)? - recorded(&idle)?,
        topped(work)? - topped(&idle)?,
    ];
    let errors = sums.map(|sum| sum / truth - 1.0);
    print!(
        "(off by {:.1}% and {:.1}%) ",
        errors[0] * 100.0,
        errors[1] * 100.0
    );
    assert!(errors.iter().all(|error| error.abs() <= 0.1));
    Ok(())
}
