// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace why` shows the errors that the program got, and counts them.

use super::shell::{Ended, Shell};
use crate::support::{failing, settings::read_all, system::Knob, *};
use rftrace_testkit::module;

tests![
    the_origin_of_a_failure_is_marked,
    errno_narrows_and_count_stops,
    the_whole_kernel_is_folded_to_the_path_of_the_error,
    a_restart_is_no_failure_and_eintr_is_one,
    refused_unknown_and_32_bit_calls_are_shown,
    a_failed_io_uring_operation_is_shown,
    a_failing_init_and_a_failing_probe_are_named,
    a_root_waits_for_its_module,
    failures_are_counted_while_the_output_is_blocked,
    failures_are_counted_when_their_trees_are_lost,
    blocked_threads_hide_no_failure,
    a_daemon_is_named_or_waited_for,
    a_failing_init_and_probe_are_found_with_no_options,
];

/// Runs a program of [`failing`]. Only the roots are traced, so that little is patched.
fn why(shell: &Shell, options: &str, program: &str) -> Result<Ended> {
    let program = failing::command(program)?;
    shell.ok(&format!("rftrace why -l wl_leaf {options} -- {program}"))
}

/// The headings, up to their origins.
fn failures(ended: &Ended) -> Vec<String> {
    let headings = headings(&ended.out).into_iter();
    Vec::from_iter(headings.filter_map(|heading| heading.split([',', ';']).next().map(Into::into)))
}

#[track_caller]
fn assert_says(ended: &Ended, message: &str) {
    assert!(ended.err.contains(message), "{message}: {ended:#?}");
}

fn a_restart_is_no_failure_and_eintr_is_one() -> Result<()> {
    let shell = Shell::new()?;
    let expected = ["read", "ppoll", "nanosleep"].map(|call| format!("{call} failed with EINTR"));
    let ended = why(&shell, "-b 100 -e EINTR", "signals")?;
    assert_eq!(failures(&ended), expected, "{ended:#?}");
    assert_says(&ended, "rftrace: 3 of ");
    assert_eq!(ended.out.matches("<-- origin").count(), 3, "{ended:#?}");

    let ended = why(&shell, "-b 100 -s read", "signals")?;
    assert_eq!(failures(&ended), expected[..1], "{ended:#?}");
    assert_says(&ended, "rftrace: 1 of ");
    Ok(())
}

fn refused_unknown_and_32_bit_calls_are_shown() -> Result<()> {
    let shell = Shell::new()?;
    let expected = [
        "system call 999 failed with ENOSYS; it is unknown",
        "system call -1 failed with ENOSYS; it is unknown",
        &format!(
            "32-bit close failed with EBADF, from {}close",
            arch::SYSCALL_32_BIT_PREFIX
        ),
        "chroot failed with EPERM, from a seccomp filter",
        &format!("close failed with EBADF, from {}", arch::syscall("close")),
    ];
    for (options, shown, summary) in [
        ("-e ENOSYS,EBADF,EPERM", &expected[..], "rftrace: 5 of "),
        ("-s close,chroot", &expected[2..], "rftrace: 3 of "),
        ("-s chroot", &expected[3..4], "1 of 1 system calls"),
        ("-s 999", &expected[..1], "1 of 1 system calls"),
        ("-e EPERM -c 1", &expected[3..4], "stopped after 1 "),
    ] {
        let ended = why(&shell, &format!("-b 100 {options}"), "unusual")?;
        assert_eq!(headings(&ended.out), shown, "{ended:#?}");
        assert_says(&ended, summary);
    }
    Ok(())
}

fn a_failed_io_uring_operation_is_shown() -> Result<()> {
    let shell = Shell::new()?;
    for options in ["-e ENOENT", "-s openat"] {
        let ended = why(&shell, &format!("-b 100 {options}"), "io_uring")?;
        let expected = ["io_uring openat failed with ENOENT"];
        assert_eq!(headings(&ended.out), expected, "{ended:#?}");
        assert_says(&ended, "rftrace: 0 of ");
        assert_says(&ended, "1 io_uring operation failed");
    }
    let ended = why(&shell, "-b 100 -s chdir", "io_uring")?;
    assert_eq!(ended.out, "");
    Ok(())
}

/// Runs `rftrace why` on the loading of `driver.ko`, and unloads that.
fn load_driver(shell: &Shell, options: &str, parameter: &str) -> Result<Ended> {
    let file = std::fs::canonicalize("driver.ko")?;
    let file = file.display();
    let ended = shell.run(&format!(
        "rftrace why {options} -- insmod {file} {parameter}"
    ));
    if module::is_loaded("driver") {
        module::unload("driver")?;
    }
    ended
}

fn check_init_and_probe(options: &str) -> Result<()> {
    let shell = Shell::new()?;
    let ended = load_driver(&shell, options, "init_error=5")?;
    let expected = "finit_module failed with EIO, from drv_check [driver]";
    assert!(
        headings(&ended.out).contains(&expected.into()),
        "{ended:#?}"
    );

    let ended = load_driver(&shell, options, "probe_error=5")?;
    let expected = "a driver's probe failed with EIO, from drv_check [driver]";
    assert!(
        headings(&ended.out).contains(&expected.into()),
        "{ended:#?}"
    );
    assert!(ended.out.contains("drv_probe [driver]"), "{ended:#?}");
    assert_says(&ended, "1 of 1 drivers' probes failed");
    assert_eq!(ended.status, Some(0));
    Ok(())
}

fn a_failing_init_and_a_failing_probe_are_named() -> Result<()> {
    check_init_and_probe("-b 100 -l :mod:driver")
}

fn a_failing_init_and_probe_are_found_with_no_options() -> Result<()> {
    check_init_and_probe("")
}

fn a_root_waits_for_its_module() -> Result<()> {
    let shell = Shell::new()?;
    let ended = load_driver(
        &shell,
        "-b 100 -g drv_probe -l :mod:driver",
        "probe_error=5",
    )?;
    let expected = ["drv_probe [driver] failed with EIO, from drv_check [driver]"];
    assert_eq!(headings(&ended.out), expected, "{ended:#?}");
    assert_eq!(ended.status, Some(0));

    let misspelt = "rftrace why -b 100 -g wl_mounr -l wl_leaf -- true";
    shell.refused(misspelt, 1, "wl_mount")
}

fn failures_are_counted_while_the_output_is_blocked() -> Result<()> {
    let shell = Shell::new()?;
    // A pipe holds about 500 trees. The longer program would race with a duration, so it sends a signal.
    for (calls, options, ending, status) in [
        (1000, "-d 5s", "", 0),
        (20_000, "", "kill -TERM $PPID;", 128 + libc::SIGTERM),
    ] {
        let program = failing::command(&format!("chdir {calls} 0"))?;
        // Nobody reads the FIFO. The run has to end before the command would.
        let ended = shell.run(&format!(
            "mkfifo {calls}; exec 3<>{calls}; rftrace why -s chdir -l wl_leaf {options} -- sh -c '{program}; {ending} exec sleep 1000' >&3"
        ))?;
        assert_eq!(ended.status, Some(status), "{ended:#?}");
        assert_says(&ended, &format!("{calls} of {calls} system calls failed"));
        assert_says(&ended, "could not be shown");
    }
    Ok(())
}

fn failures_are_counted_when_their_trees_are_lost() -> Result<()> {
    let shell = Shell::new()?;
    let program = failing::command("chdir 5000 0")?;
    let script = format!("kill -STOP $PPID; {program}; kill -CONT $PPID");
    for options in ["-s chdir", "-e ENOENT"] {
        let ended = shell.ok(&format!(
            "rftrace why -b 64 -l wl_leaf {options} -- sh -c '{script}'"
        ))?;
        assert_says(&ended, "rftrace: 5000 of ");
        let lost = 5000 - headings(&ended.out).len();
        assert_says(&ended, &format!(" {lost} "));
        assert!(ended.out.contains("were lost here"), "{ended:#?}");
    }
    Ok(())
}

fn blocked_threads_hide_no_failure() -> Result<()> {
    let _threads = Knob::set("/proc/sys/kernel/threads-max", "20000")?;
    let ended = why(&Shell::new()?, "-e ENOENT", "chdir 20 10000")?;
    assert_eq!(failures(&ended), ["chdir failed with ENOENT"; 20]);
    assert_eq!(ended.out.matches("<-- origin").count(), 20, "{ended:#?}");
    assert_says(&ended, "rftrace: 20 of ");
    assert!(!ended.err.contains("warning"), "{}", ended.err);
    Ok(())
}

fn a_daemon_is_named_or_waited_for() -> Result<()> {
    let shell = Shell::new()?;
    let why = "rftrace why -b 100 -s chdir -l wl_leaf";
    let daemon = |script| format!("sh -c '({script}) >/dev/null 2>&1 & echo $! >pid'");
    let lasting = daemon("exec sleep 1000");
    for (options, message) in [("", "still running"), ("--wait -d 3s", "waiting for")] {
        let ended = shell.ok(&format!("{why} {options} -- {lasting}"))?;
        let pid = shell.ok("kill $(cat pid) && cat pid")?.out;
        assert_says(&ended, message);
        assert_says(&ended, &format!("-{}", pid.trim()));
    }
    let late = daemon("sleep 0.3; (sleep 0.3; cd /missing) & :");
    let ended = shell.ok(&format!("{why} --wait -- {late}"))?;
    assert_eq!(failures(&ended), ["chdir failed with ENOENT"], "{ended:#?}");
    Ok(())
}

fn the_origin_of_a_failure_is_marked() -> Result<()> {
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

fn errno_narrows_and_count_stops() -> Result<()> {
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

fn the_whole_kernel_is_folded_to_the_path_of_the_error() -> Result<()> {
    let shell = Shell::new()?;
    let ended = shell
        .run("rftrace why -- sh -c 'cat /missing; mount -t tmpfs -o no_such_option none /tmp'")?;
    let tree = ended
        .out
        .split("\n\n")
        .find(|tree| tree.contains(": mount(") && tree.contains(") failed with EINVAL, from "));
    let tree = tree.with_context(|| format!("{ended:?}"))?;
    assert_eq!(tree.matches("<-- origin").count(), 1, "{tree}");
    assert!(
        tree.contains("calls inside") && !tree.contains("_raw_spin_lock"),
        "{tree}"
    );
    assert!(tree.contains("vfs_parse_fs_param() {"), "{tree}");
    // `link_path_walk` returns it too, but only because it is given it.
    assert!(
        ended.out.contains(
            r#"openat(AT_FDCWD, "/missing", O_RDONLY) failed with ENOENT, from step_into"#
        ),
        "{ended:?}"
    );
    Ok(())
}

/// The lines of the output, without durations and module names.
fn outline(out: &str) -> Vec<String> {
    let calls = out
        .lines()
        .map(|line| line.split_once(" | ").map_or(line, |(_, call)| call));
    calls.map(|call| call.replace(" [workload]", "")).collect()
}

/// What the headings say after the task, without a system call's arguments.
fn headings(out: &str) -> Vec<String> {
    let headings = out.lines().filter(|line| line.starts_with("# "));
    headings
        .filter_map(|line| Some(line.split_once(": ")?.1))
        .map(
            |text| match text.split_once('(').zip(text.rsplit_once(") failed")) {
                Some(((name, _), (_, rest))) => format!("{name} failed{rest}"),
                None => text.into(),
            },
        )
        .collect()
}
