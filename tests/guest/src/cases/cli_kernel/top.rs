// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace top`.

use super::shell::{instances, start_profile, Shell};
use crate::support::{modules, settings::read_all, *};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};

tests![
    top_counts_every_call,
    top_obeys_keys_and_gives_the_terminal_back,
    top_prints_json,
    top_watches_a_running_profile_and_changes_nothing,
    top_follows_a_watched_profile_until_it_is_removed,
    top_says_why_it_cannot_watch.unloaded(),
];

fn top_counts_every_call() -> Result<()> {
    let shell = Shell::new()?;
    let before = read_all(&SETTINGS)?;
    // The second must not add to the first.
    for _ in 0..2 {
        let out = shell.ok("rftrace top -l 'wl_*' -s calls -i 1h --rows 2 -- sh -c 'echo tree 7 >/dev/workload'")?.out;
        assert!(out.starts_with("42 calls of 4 functions"), "{out}");
        let rows = out
            .lines()
            .skip(2)
            .map(|line| Vec::from_iter(line.split_whitespace()));
        let rows = rows.filter_map(|words| Some(format!("{} {}", words.get(12)?, words[6])));
        // Three functions have 7 calls, and their times decide which comes first.
        let rows = Vec::from_iter(rows);
        assert!(
            matches!(&rows[..], [first, second] if first == "wl_leaf 21" && second.ends_with(" 7")),
            "{out}"
        );
    }
    assert_eq!(read_all(&SETTINGS)?, before);
    Ok(())
}

fn top_obeys_keys_and_gives_the_terminal_back() -> Result<()> {
    let shell = Shell::new()?;
    let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
    let mut terminal = File::options()
        .read(true)
        .write(true)
        .custom_flags(flags)
        .open("/dev/ptmx")?;
    let (descriptor, mut number) = (terminal.as_raw_fd(), 0_u32);
    // SAFETY: the descriptor is open, and the request stores one `u32`.
    let failure = unsafe {
        libc::unlockpt(descriptor) | libc::ioctl(descriptor, libc::TIOCGPTN, &raw mut number)
    };
    assert_eq!(failure, 0);
    let device = format!("/dev/pts/{number}");
    let modes = || Ok::<_, anyhow::Error>(shell.ok(&format!("stty -g <{device}"))?.out);
    let before = modes()?;

    let tracing = shell.start(&format!("top -l 'wl_*' -i 50ms <{device} >{device}"))?;
    run("leaves 5")?;
    let mut screen = Vec::new();
    for (keys, shown) in [("", "5 calls of 1 "), ("c", "*CALLS"), ("q", "\x1b[?1049l")] {
        terminal.write_all(keys.as_bytes())?;
        wait_until(shown, || {
            // It never reaches an end.
            let _ = terminal.read_to_end(&mut screen);
            Ok(String::from_utf8_lossy(&screen).contains(shown))
        })?;
    }
    assert_eq!(tracing.wait()?.status, Some(0));
    assert_eq!(modes()?, before);
    Ok(())
}

fn top_watches_a_running_profile_and_changes_nothing() -> Result<()> {
    let (shell, own) = (Shell::new()?, start_profile("own")?);
    own.set("options/call-graph-parts", 1)?;
    run("leaves 2")?;
    RFTRACE.start("call_graph", "wl_leaf")?;
    run("leaves 5")?;
    let files = [&SETTINGS[..], &["changes", "function_stats"]].concat();
    let everything = || -> Result<Vec<_>> {
        let own_files = files.iter().map(|file| own.read(file));
        read_all(&files)?
            .into_iter()
            .map(Ok)
            .chain(own_files)
            .collect()
    };
    let before = everything()?;
    for (name, calls, has_parts) in [("own", 7, true), ("/", 5, false)] {
        let out = shell
            .ok(&format!("rftrace top --instance {name} -d 50ms -i 1h"))?
            .out;
        let summary = format!("{calls} calls of 1 functions since the tracer's start");
        assert!(
            out.starts_with(&summary) && out.contains("wl_leaf [workload]"),
            "{out}"
        );
        assert_eq!(out.contains("call-graph-parts is off"), !has_parts, "{out}");
    }
    assert_eq!(everything()?, before);
    assert_eq!(instances()?, ["own"]);

    for (file, value, warning) in [
        ("tracing_on", "0", "# tracing_on is 0"),
        (
            "options/subtract-overhead",
            "0",
            "times include the cost of tracing",
        ),
        ("options/sleep-time", "0", "leave out sleep"),
    ] {
        own.set(file, value)?;
        let out = shell.ok("rftrace top --instance own -d 50ms -i 1h")?.out;
        assert!(out.contains(warning), "{out}");
    }
    Ok(())
}

fn top_says_why_it_cannot_watch() -> Result<()> {
    let shell = Shell::new()?;
    shell.refused("rftrace top --instance /", 1, "not loaded")?;
    assert!(!rftrace_testkit::module::is_loaded("rftrace"));

    modules::load("tracer=nop")?;
    let idle = Instance::create("idle")?;
    shell.refused("rftrace top --instance idle", 1, "runs nop")?;
    for name in ["absent", "..", "idle/", "''"] {
        shell.refused(
            &format!("rftrace top --instance {name}"),
            1,
            "has [\"idle\"]",
        )?;
    }
    drop(idle);
    modules::unload()
}

/// The text of each `"name":VALUE` in a line of JSON.
fn values<'a>(json: &'a str, name: &str) -> Vec<&'a str> {
    let key = format!("\"{name}\":");
    let rests = json.split(&key).skip(1);
    Vec::from_iter(rests.filter_map(|rest| rest.split([',', '}']).next()))
}

fn top_prints_json() -> Result<()> {
    let top = "rftrace top --json -l 'wl_*' -s calls -i 1h";
    let out = Shell::new()?
        .ok(&format!("{top} -- sh -c 'echo tree 7 >/dev/workload'"))?
        .out;
    assert!(
        out.starts_with("{\"version\":1,") && out.lines().count() == 1,
        "{out}"
    );
    assert_eq!(values(&out, "calls"), ["21", "7", "7", "7", "42"], "{out}");
    assert_eq!(values(&out, "name")[0], "\"wl_leaf\"");
    assert_eq!(values(&out, "object"), ["\"workload\""; 4]);
    for field in ["duration_ns", "runnable_ns", "p99_ns", "calls_per_second"] {
        values(&out, field)[0].parse::<u64>().context(field)?;
    }
    Ok(())
}

fn top_follows_a_watched_profile_until_it_is_removed() -> Result<()> {
    let (shell, own) = (Shell::new()?, start_profile("own")?);
    run("leaves 100")?;
    let mut top = shell.spawn("top --instance own --json -i 20ms")?;
    let mut lines = BufReader::new(top.0.stdout.take().context("no output")?).lines();
    let mut line_with = |text: &str| -> Result<String> {
        let start = Instant::now();
        loop {
            let line = lines.next().context("top has ended")??;
            if line.contains(text) {
                return Ok(line);
            }
            ensure!(start.elapsed() < PATIENCE, "no {text} in {line}");
        }
    };
    let first = line_with("\"calls\":100,")?;
    assert_eq!(values(&first, "calls_per_second"), ["0"], "{first}");
    assert_eq!(values(&first, "duration_ns"), ["null"]);
    run("leaves 1")?;
    let next = line_with("\"calls\":101,")?;
    let interval: f64 = values(&next, "interval_ns")[0].parse()?;
    let rate: f64 = values(&next, "calls_per_second")[0].parse()?;
    assert!((rate - 1e9 / interval).abs() <= 0.501, "{next}");

    own.set("current_tracer", "nop")?;
    line_with("call_graph has been stopped")?;
    // `top` may be in the middle of a read.
    wait_until("the instance is removed", || Ok(own.remove().is_ok()))?;
    lines.for_each(drop);
    let errors = std::io::read_to_string(top.0.stderr.take().context("no errors")?)?;
    assert_eq!(top.0.wait()?.code(), Some(1));
    assert!(errors.contains("has been removed"), "{errors}");
    Ok(())
}
