// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace why` and `top`.

use super::shell::Shell;
use crate::support::{settings::read_all, *};
use std::fs::File;
use std::io::{Read, Write};
use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};

tests![
    why_marks_where_a_system_call_failed,
    why_is_narrowed_and_stops_at_a_count,
    why_folds_the_whole_kernel_to_the_path_of_the_error,
    top_counts_every_call,
    top_obeys_keys_and_gives_the_terminal_back,
];

/// The lines of the output, without durations and module names.
fn outline(out: &str) -> Vec<String> {
    let calls = out
        .lines()
        .map(|line| line.split_once(" | ").map_or(line, |(_, call)| call));
    calls.map(|call| call.replace(" [workload]", "")).collect()
}

pub(super) fn headings(out: &str) -> Vec<&str> {
    let headings = out.lines().filter(|line| line.starts_with("# "));
    headings
        .filter_map(|line| Some(line.split_once(": ")?.1))
        .collect()
}

fn why_marks_where_a_system_call_failed() -> Result<()> {
    let shell = Shell::new()?;
    RFTRACE.set("capture_when", "slower_than 1ns")?;
    RFTRACE.set("capture_action", "traceoff")?;
    let before = read_all(&SETTINGS)?;
    let script = "mount --make-private /proc/sys; mount --make-private /missing; exit 3";
    let filter = "path_mount,user_path_at,filename_lookup";
    let ended = shell.run(&format!(
        "rftrace why -b 100 -s mount -l {filter} -- sh -c '{script}'"
    ))?;
    assert_eq!(ended.status, Some(3), "{ended:?}");
    let expected = [
        "mount failed with EINVAL, from path_mount",
        "mount failed with ENOENT, from filename_lookup",
    ];
    assert_eq!(headings(&ended.out), expected, "{ended:?}");
    let lines = outline(&ended.out);
    let origins = Vec::from_iter(lines.iter().filter(|line| line.ends_with("<-- origin")));
    let expected = [
        "  path_mount() = -EINVAL; <-- origin",
        "    filename_lookup() = -ENOENT; <-- origin",
    ];
    assert_eq!(origins, expected, "{ended:?}");
    assert!(
        ended.err.contains("2 of 2 system calls failed"),
        "{ended:?}"
    );
    assert_eq!(read_all(&SETTINGS)?, before);
    Ok(())
}

fn why_is_narrowed_and_stops_at_a_count() -> Result<()> {
    let shell = Shell::new()?;
    let script =
        "for errno in 2 0 22 13 22; do echo fail $errno >/dev/workload; done; exec sleep 1000";
    let why = "rftrace why -b 100 --errno einval,13 --count 2 -g wl_mount -l 'wl_*'";
    let out = shell
        .ok(&format!("{why} -- sh -c '{script}'"))?
        .out
        .replace(" [workload]", "");
    let expected = [
        "wl_mount failed with EINVAL, from wl_check",
        "wl_mount failed with EACCES, from wl_check",
    ];
    assert_eq!(headings(&out), expected, "{out}");
    Ok(())
}

fn why_folds_the_whole_kernel_to_the_path_of_the_error() -> Result<()> {
    let shell = Shell::new()?;
    let ended = shell
        .run("rftrace why -- sh -c 'cat /missing; mount -t tmpfs -o no_such_option none /tmp'")?;
    let tree = ended
        .out
        .split("\n\n")
        .find(|tree| tree.contains("mount failed with EINVAL, from "));
    let tree = tree.with_context(|| format!("{ended:?}"))?;
    assert_eq!(tree.matches("<-- origin").count(), 1, "{tree}");
    assert!(
        tree.contains("calls inside") && !tree.contains("_raw_spin_lock"),
        "{tree}"
    );
    assert!(tree.contains("vfs_parse_fs_param() {"), "{tree}");
    // `link_path_walk` returns it too, but only because it is given it.
    assert!(
        ended
            .out
            .contains("openat failed with ENOENT, from step_into"),
        "{ended:?}"
    );
    Ok(())
}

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
