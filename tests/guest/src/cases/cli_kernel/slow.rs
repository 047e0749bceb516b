// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace slow`, and the trees that it shares with `why`.

use super::shell::{Ended, Shell};
use crate::support::{background::Process, task::Crowd, *};
use std::{
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

tests![
    the_one_slow_call_of_thousands_is_kept,
    a_blocked_call_is_shown_twice_as_still_running,
    a_call_that_spins_is_still_running,
    a_task_that_was_blocked_before_is_shown_from_its_stack,
    so_is_one_whose_system_call_made_a_tail_call,
    more_open_calls_than_the_buffer_holds_are_all_shown,
    ten_thousand_blocked_threads_are_all_shown,
    a_million_calls_hide_neither_a_sleep_nor_an_error,
    an_interrupt_is_blamed_for_its_time,
];

/// What the headings say after the task.
fn headings(ended: &Ended) -> Vec<String> {
    let headings = ended.out.lines().filter(|line| line.starts_with("# "));
    let texts = headings.filter_map(|line| Some(line.split_once(": ")?.1));
    texts.map(|text| text.replace(" [workload]", "")).collect()
}

/// The last tree's calls, indented, without their values and comments.
fn last_calls(ended: &Ended) -> Vec<String> {
    let lines = ended.out.rsplit("# ").next().unwrap_or_default().lines();
    let calls = lines.filter_map(|line| Some(line.split_once(" | ")?.1.split_once('(')?.0));
    calls.map(|call| call.replace(" [workload]", "")).collect()
}

/// The duration that stands just before `words`.
pub(super) fn time_before(text: &str, words: &str) -> Result<Duration> {
    let (before, _) = text
        .split_once(words)
        .with_context(|| format!("no {words:?} in {text:?}"))?;
    let mut parts = before.trim_end().rsplit([' ', '~']);
    let (unit, number) = parts.next().zip(parts.next()).context("no duration")?;
    let units = [("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)];
    let (_, seconds) = units
        .iter()
        .find(|(name, _)| *name == unit)
        .context("no unit")?;
    Ok(Duration::from_secs_f64(number.parse::<f64>()? * seconds))
}

pub(super) fn workload(command: &str) -> String {
    format!("sh -c 'echo {command} >/dev/workload'")
}

fn the_one_slow_call_of_thousands_is_kept() -> Result<()> {
    let command = workload("reads 1100000");
    let ended = Shell::new()?.ok(&format!(
        "rftrace slow 1s -b 100 -g wl_read -l 'wl_*' -- {command}"
    ))?;
    let expected = ["wl_read", "  wl_sleep"];
    assert_eq!(last_calls(&ended), expected, "{ended:?}");
    let heading = headings(&ended).pop().context("no tree")?;
    assert!(
        heading.starts_with("wl_read took ") && heading.ends_with("of tracing taken out"),
        "{heading}"
    );
    assert!(time_before(&heading, "blocked in wl_sleep")? > millis(1090));
    assert!(
        ended
            .err
            .contains("1 of 5000 calls took longer than 1.000 s\n"),
        "{ended:?}"
    );
    Ok(())
}

fn a_blocked_call_is_shown_twice_as_still_running() -> Result<()> {
    let shell = Shell::new()?;
    let ended =
        shell.ok("mkfifo f; rftrace slow 500ms -d 2s -s openat -l fifo_open,schedule -- cat f")?;
    let headings = headings(&ended);
    assert_eq!(headings.len(), 2, "{ended:?}");
    assert!(
        headings
            .iter()
            .all(|it| it.starts_with(r#"openat(AT_FDCWD, "f", O_RDONLY) still running after "#)),
        "{ended:?}"
    );
    let [first, last] = [0, 1].map(|index| time_before(&headings[index], "blocked in fifo_open"));
    assert_between(first?, millis(400), last?);
    assert_eq!(
        last_calls(&ended),
        [&arch::syscall("openat"), "  fifo_open", "    schedule"]
    );
    assert!(ended.err.contains("rftrace: 1 of 1 "), "{ended:?}");
    assert!(
        ended.err.contains("500.000 ms; 1 is still running"),
        "{ended:?}"
    );
    Ok(())
}

fn a_call_that_spins_is_still_running() -> Result<()> {
    let shell = Shell::new()?;
    for command in ["treadmill 0", "treadmill 1"] {
        let (command, root, began) = (workload(command), "wl_endless", Instant::now());
        let ended = shell.ok(&format!(
            "rftrace slow 20ms -d 2s -g {root} -l 'wl_*' -- {command}"
        ))?;
        assert!(
            began.elapsed() < Duration::from_secs(19),
            "the command was not ended in time"
        );
        let start = format!("{root} still running after ");
        let headings = headings(&ended);
        assert_eq!(
            Vec::from_iter(headings.iter().map(|it| it.starts_with(&start))),
            [true; 2],
            "{ended:?}"
        );
        // Of millions of calls, up to ten on each level are opened.
        assert!(ended.out.lines().count() < 1000, "{ended:?}");
        assert!(
            ended
                .err
                .contains("1 of 1 calls took longer than 20.000 ms; 1 is still"),
            "{ended:?}"
        );
    }
    Ok(())
}

fn a_task_that_was_blocked_before_is_shown_from_its_stack() -> Result<()> {
    let (shell, mut sleeper) = (Shell::new()?, Task::spawn("sleeper", 0)?);
    sleeper.park()?;
    let slow = format!(
        "rftrace slow 100ms -g wl_parker -l 'wl_*' -p {}",
        std::process::id()
    );
    let ended = shell.ok(&format!("{slow} -d 1s"))?;
    let headings_of_hang = headings(&ended);
    assert_eq!(headings_of_hang.len(), 2, "{ended:?}");
    assert!(
        headings_of_hang[1].starts_with("wl_parker still running after more than "),
        "{ended:?}"
    );
    assert!(time_before(&headings_of_hang[1], "blocked in wl_park")? > millis(900));
    assert!(headings_of_hang[1].ends_with(", 0 ns running"), "{ended:?}");
    assert_eq!(last_calls(&ended), ["wl_parker", "  wl_park"]);

    let tracing = shell.start(&format!("{} -d 60s", slow.trim_start_matches("rftrace ")))?;
    std::thread::sleep(millis(500));
    sleeper.release()?;
    sleeper.run("tree 1")?;
    let ended = tracing.interrupt()?;
    let last = headings(&ended).pop().context("no tree")?;
    assert!(last.starts_with("wl_parker took more than "), "{ended:?}");
    assert!(
        ended
            .err
            .contains("1 of 1 calls took longer than 100.000 ms\n"),
        "{ended:?}"
    );
    Ok(())
}

fn all_of_a_crowd_are_shown(size: usize, options: &str) -> Result<()> {
    let (shell, _crowd) = (Shell::new()?, Crowd::park(size)?);
    let pid = std::process::id();
    let ended = shell.ok(&format!(
        "rftrace slow 10ms -g wl_parker -l 'wl_*' -p {pid} --no-lines {options}"
    ))?;
    let summary =
        format!("{size} of {size} calls took longer than 10.000 ms; {size} are still running");
    assert_eq!(ended.err, format!("rftrace: {summary}\n"));
    assert_eq!(headings(&ended).len(), 2 * size);
    Ok(())
}

/// On x86-64 no return address lies in the entry of these. The stopped task is in no system call.
fn so_is_one_whose_system_call_made_a_tail_call() -> Result<()> {
    let shell = Shell::new()?;
    let dd = || {
        Process::spawn(
            Command::new("dd")
                .stdin(Stdio::piped())
                .stderr(Stdio::null()),
        )
    };
    let (reader, stopped) = (dd()?, dd()?);
    let await_in = |function: &str, task: String| {
        let stack = format!("/proc/{task}/stack");
        wait_until(function, || {
            Ok(fs::read_to_string(&stack)?.contains(function))
        })
    };
    await_in("pipe_", reader.0.id().to_string())?;
    await_in("pipe_", stopped.0.id().to_string())?;
    stopped.signal(rustix::process::Signal::STOP)?;
    await_in("get_signal", stopped.0.id().to_string())?;

    let hung = |options: String| {
        let ended = shell.ok(&format!(
            "rftrace slow 50ms -d 300ms -l 'sys_*,schedule' {options}"
        ))?;
        let mut calls = last_calls(&ended);
        calls.truncate(1);
        Ok::<_, anyhow::Error>(calls)
    };
    assert_eq!(
        hung(format!("-p {}", reader.0.id()))?,
        [arch::syscall("read")]
    );
    assert_eq!(hung(format!("-s write -p {}", reader.0.id()))?, [""; 0]);
    assert_eq!(hung(format!("-p {}", stopped.0.id()))?, [""; 0]);

    #[cfg(target_arch = "x86_64")]
    {
        use std::os::{fd::AsRawFd, unix::net::UnixStream};
        let ((stream, _peer), (tell, told)) = (UnixStream::pair()?, std::sync::mpsc::channel());
        std::thread::spawn(move || {
            _ = tell.send(rustix::thread::gettid().as_raw_nonzero());
            arch::read_in_32_bits(stream.as_raw_fd());
        });
        let thread = told.recv()?;
        await_in("unix_stream", thread.to_string())?;
        let trees = shell.ok(&format!(
            "rftrace slow 50ms -d 300ms -l sys_read -s read -p {}",
            std::process::id()
        ))?;
        let own = trees
            .out
            .split_once(&format!("-{thread}: read still running"));
        let root = own.and_then(|(_, tree)| tree.lines().nth(1));
        assert!(
            root.is_some_and(|it| it.contains("__ia32_sys_read")),
            "{trees:?}"
        );
    }
    Ok(())
}

fn more_open_calls_than_the_buffer_holds_are_all_shown() -> Result<()> {
    all_of_a_crowd_are_shown(150, "-b 32 -d 4s")
}

fn ten_thousand_blocked_threads_are_all_shown() -> Result<()> {
    crate::cases::call_graph_limits::allow_many_files()?;
    let _threads = system::Knob::set("/proc/sys/kernel/threads-max", "20000")?;
    all_of_a_crowd_are_shown(10_000, "-d 10s")
}

fn a_million_calls_hide_neither_a_sleep_nor_an_error() -> Result<()> {
    let (shell, options) = (Shell::new()?, "-g wl_marathon -l 'wl_*' --");
    let ended = shell.ok(&format!(
        "rftrace slow 150ms {options} {}",
        workload("marathon 1000")
    ))?;
    let heading = headings(&ended).pop().context("no tree")?;
    assert!(
        time_before(&heading, "blocked in wl_sleep")? > millis(190),
        "{ended:?}"
    );
    assert!(ended.out.contains(" calls folded"), "{ended:?}");
    assert!(last_calls(&ended).len() < 100, "{ended:?}");

    let ended = shell.ok(&format!(
        "rftrace why {options} {}",
        workload("lost_marathon 1000")
    ))?;
    assert_eq!(
        headings(&ended),
        ["wl_marathon failed with ENOSPC, from wl_refuse"]
    );
    assert!(
        last_calls(&ended).contains(&"  wl_guilty".into()),
        "{ended:?}"
    );
    Ok(())
}

fn an_interrupt_is_blamed_for_its_time() -> Result<()> {
    let (shell, command) = (Shell::new()?, workload("victim 200000"));
    let blame = format!("interrupted by irq {}", arch::IRQ_WORK_INTERRUPT);
    for (filter, calls) in [
        ("wl_*", &["wl_victim", "    wl_intruder"][..]),
        ("wl_leaf", &["wl_victim"]),
    ] {
        let ended = shell.ok(&format!(
            "rftrace slow 100ms -g wl_victim -l '{filter}' -- {command}"
        ))?;
        let heading = headings(&ended).pop().context("no tree")?;
        assert!(time_before(&heading, &blame)? > millis(190), "{ended:?}");
        assert_eq!(last_calls(&ended), calls, "{ended:?}");
    }
    Ok(())
}
