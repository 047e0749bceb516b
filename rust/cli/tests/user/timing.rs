// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts of a call's time, against what the program measures itself.

use crate::{
    command::{signal, start_paused},
    program::{succeed, text, Build, Folder},
};
use serde_json::Value;
use std::{thread, time::Duration};

const MS: u64 = 1_000_000;

fn figure(row: &Value, name: &str) -> u64 {
    row[format!("{name}_ns")]
        .as_u64()
        .unwrap_or_else(|| panic!("no {name} in {row}"))
}

/// For each timed call: how long it took, and for how much of that its thread ran.
fn measured(folder: &Folder, build: Build, options: &[&str], scenario: &str) -> Vec<[u64; 2]> {
    let output = succeed(
        folder
            .tracer(options, build.compile("timing.c"))
            .arg(scenario),
    );
    let pairs = output.lines().map(|line| line.split_once(' ').unwrap());
    pairs
        .map(|(elapsed, ran)| [elapsed, ran].map(|it| it.parse().unwrap()))
        .collect()
}

#[test]
fn time_off_the_cpu_is_blocked_or_runnable() {
    for options in [&[][..], &["-t10ms"], &["--last=64"]] {
        let folder = Folder::new();
        let truth = measured(&folder, Build::OPTIMISED, options, "waits");
        let report = folder.report(&[]);
        for (name, [elapsed, ran]) in ["nap", "fidget", "compete"].into_iter().zip(truth) {
            let (row, off_cpu) = (&report[name], elapsed - ran);
            // The kernel's account of CPU time has interrupts and stolen time on its own terms.
            assert!(
                figure(row, "sleep").abs_diff(off_cpu) < elapsed / 5,
                "{name}: {off_cpu} {row}"
            );
            assert_eq!(
                figure(row, "self") + figure(row, "sleep"),
                figure(row, "total")
            );
            let is_mostly_runnable = 2 * figure(row, "runnable") > figure(row, "sleep");
            assert_eq!(is_mostly_runnable, name == "compete", "{row}");
            assert!(row["interrupt_ns"].is_null());
        }
        assert!(folder.read(&["replay"]).contains("nap(); /* blocked 2"));
    }
}

#[test]
fn without_perf_the_parts_are_unknown_and_a_threads_own_name_is_kept() {
    let folder = Folder::new();
    let mut launcher = folder.command(Build::UNOPTIMISED.compile("confined.c"));
    launcher.args(["without_perf", env!("CARGO_BIN_EXE_rftrace"), "run"]);
    let output = launcher
        .arg(Build::UNOPTIMISED.compile("crowds.c"))
        .arg("renames")
        .output()
        .unwrap();
    assert!(
        text(&output.stderr).contains("time off the CPU will be unknown"),
        "{output:?}"
    );
    let row = &folder.report(&["--task", "by-itself"])["stayer"];
    assert!(
        row["sleep_ns"].is_null() && row["runnable_ns"].is_null(),
        "{row}"
    );
}

#[test]
fn the_cost_of_tracing_is_taken_out_whatever_is_left_out() {
    for build in [Build::OPTIMISED, Build::INSTRUMENT_FUNCTIONS] {
        for options in [&[][..], &["-nleaf"], &["-D2"], &["-t100us"], &["-A"]] {
            let folder = Folder::new();
            let [elapsed, _] = measured(&folder, build, options, "floods")[0];
            let (row, raw) = (
                &folder.report(&[])["flood"],
                &folder.report(&["--raw-times"])["flood"],
            );
            // The loop's calls do nothing, so much of the time that it ran is the tracer's.
            let (overhead, total) = (figure(row, "overhead"), figure(row, "total"));
            assert!(
                4 * overhead > total - figure(row, "sleep"),
                "{build:?} {options:?} {row}"
            );
            assert_eq!(total + overhead, figure(raw, "total"));
            assert!(
                figure(raw, "total") <= elapsed + elapsed / 1000,
                "{elapsed} {raw}"
            );
        }
    }
}

#[test]
fn a_wait_for_the_recorder_is_the_tracers_time() {
    let folder = Folder::new();
    let mut child = start_paused(folder.tracer(&[], Build::OPTIMISED.compile("timing.c")));
    signal(&child, "STOP");
    drop(child.stdin.take());
    thread::sleep(Duration::from_secs(2));
    signal(&child, "CONT");
    assert!(child.wait().unwrap().success());
    let row = &folder.report(&[])["flood"];
    assert!(figure(row, "overhead") > 1000 * MS, "{row}");
    assert_eq!(figure(row, "sleep"), figure(row, "runnable"), "{row}");
}
