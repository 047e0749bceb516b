// SPDX-License-Identifier: MIT OR Apache-2.0

//! Choosing tasks and CPUs, beyond the plain use of `set_ftrace_pid`.

use crate::support::*;
use rustix::process::{waitpid, Pid, WaitOptions};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{self, Command};

tests![
    notrace_pid_wins_over_the_other_lists,
    function_fork_adds_children_to_each_list,
    a_process_is_all_its_threads_present_and_future,
    a_cgroup_selects_its_tasks_and_those_below,
    a_cgroup_is_found_under_any_mount,
    ids_are_those_of_the_writers_namespace,
    a_reused_pid_is_not_traced,
    pids_with_the_same_low_bits_are_told_apart,
    nor_is_one_that_io_uring_reuses,
    nothing_is_traced_after_the_last_task_exits,
    bad_ids_are_refused,
    the_cpumask_selects_cpus,
];

const THREADS: &str = "set_ftrace_pid";
const EXCLUDED: &str = "set_ftrace_notrace_pid";
const PROCESSES: &str = "set_process";
const NO_TASKS: &str = "#### no tasks enabled ####\n";

/// Runs a script in a child of the calling thread, and returns its output.
fn shell(launcher: &[&str], script: &str) -> Result<String> {
    let words = [launcher, &["sh", "-ec", script]].concat();
    let mut command = Command::new(words[0]);
    let output = command
        .args(&words[1..])
        .current_dir(RFTRACE.path(""))
        .output()?;
    ensure!(output.status.success(), "{script}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The calls of `wl_leaf` that are recorded during an action.
fn calls_in(tracer: Tracer, action: impl FnOnce() -> Result<()>) -> Result<u64> {
    RFTRACE.truncate("trace")?;
    action()?;
    Ok(tracer.count_events(&RFTRACE.read("trace")?)?.shown / tracer.events(1))
}

/// The bits say who was traced: this thread, an older one, a new one, and a child process.
fn traced_family(tracer: Tracer, older: &Task) -> Result<u64> {
    calls_in(tracer, || {
        run("leaves 8")?;
        older.run("leaves 4")?;
        Task::spawn("new", 0)?.run("leaves 2")?;
        shell(&[], "echo leaves 1 >/dev/workload").map(drop)
    })
}

fn notrace_pid_wins_over_the_other_lists() -> Result<()> {
    let older = Task::spawn("older", 1)?;
    for tracer in TRACERS {
        assert_eq!(RFTRACE.read(EXCLUDED)?, "no pid\n");
        tracer.start()?;
        RFTRACE.set(EXCLUDED, older.pid)?;
        assert_eq!(RFTRACE.read(EXCLUDED)?, format!("{}\n", older.pid));
        assert_eq!(traced_family(tracer, &older)?, 0b1011);
        RFTRACE.set(THREADS, format!("{} {}", own_pid(), older.pid))?;
        assert_eq!(traced_family(tracer, &older)?, 0b1000);
        RFTRACE.set(PROCESSES, process::id())?;
        assert_eq!(traced_family(tracer, &older)?, 0b1010);
        RFTRACE.append(EXCLUDED, format!("!{}", older.pid))?;
        assert_eq!(traced_family(tracer, &older)?, 0b1110);
        settings::record_everything()?;
    }
    Ok(())
}

fn function_fork_adds_children_to_each_list() -> Result<()> {
    let (tracer, older) = (Tracer::Function, Task::spawn("older", 1)?);
    tracer.start()?;
    for (file, id, expected) in [
        (THREADS, own_pid(), [0b1000, 0b1011]),
        (EXCLUDED, own_pid(), [0b0111, 0b0100]),
        (PROCESSES, process::id(), [0b1110, 0b1111]),
    ] {
        RFTRACE.set(file, id)?;
        for (follows, expected) in expected.into_iter().enumerate() {
            RFTRACE.set("options/function-fork", follows)?;
            assert_eq!(traced_family(tracer, &older)?, expected, "{file} {follows}");
        }
        wait_until("the children leave the list", || {
            Ok(RFTRACE.read(file)? == format!("{id}\n"))
        })?;
        RFTRACE.truncate(file)?;
    }
    Tracer::Graph.start()?;
    RFTRACE.set(THREADS, own_pid())?;
    let grandchild = || shell(&[], "(echo leaves 1 >/dev/workload); true").map(drop);
    assert_eq!(calls_in(Tracer::Graph, grandchild)?, 1);
    Ok(())
}

fn a_process_is_all_its_threads_present_and_future() -> Result<()> {
    let (tracer, older) = (Tracer::Function, Task::spawn("older", 1)?);
    assert_eq!(RFTRACE.read(PROCESSES)?, "no pid\n");
    tracer.start()?;
    RFTRACE.set(PROCESSES, 1)?;
    assert_eq!(traced_family(tracer, &older)?, 0);
    RFTRACE.set(THREADS, older.pid)?;
    assert_eq!(traced_family(tracer, &older)?, 0b0100);
    RFTRACE.append(PROCESSES, process::id())?;
    assert_eq!(RFTRACE.read(PROCESSES)?, format!("1\n{}\n", process::id()));
    assert_eq!(traced_family(tracer, &older)?, 0b1110);
    Ok(())
}

/// A cgroup, until dropped.
pub struct Cgroup(pub String);

impl Cgroup {
    pub fn create(path: &str) -> Result<Self> {
        let folder = format!("/sys/fs/cgroup{path}");
        fs::create_dir(&folder)?;
        Ok(Self(folder))
    }

    /// A script that joins it and calls `wl_leaf`.
    fn visit(&self, calls: u32) -> String {
        format!(
            "echo $$ >{}/cgroup.procs; echo leaves {calls} >/dev/workload\n",
            self.0
        )
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let events = format!("{}/cgroup.events", self.0);
        let is_empty = || Ok(fs::read_to_string(&events)?.contains("populated 0"));
        undo(wait_until("a cgroup empties", is_empty).and_then(|()| Ok(fs::remove_dir(&self.0)?)));
    }
}

fn a_cgroup_selects_its_tasks_and_those_below() -> Result<()> {
    const FILE: &str = "set_cgroup";
    let (upper, other) = (Cgroup::create("/a")?, Cgroup::create("/ab")?);
    let lower = Cgroup::create("/a/b")?;
    let traced = |tracer| {
        calls_in(tracer, || {
            run("leaves 8")?;
            shell(&[], &(upper.visit(4) + &lower.visit(2) + &other.visit(1))).map(drop)
        })
    };
    for (tracer, path, expected) in [
        (Tracer::Function, "/a", 0b0110),
        (Tracer::Graph, "/sys/fs/cgroup/a/b", 0b0010),
        (Tracer::Graph, "", 0b1111),
    ] {
        tracer.start()?;
        RFTRACE.set(FILE, path)?;
        assert_eq!(traced(tracer)?, expected, "{path}");
    }
    assert_eq!(RFTRACE.read(FILE)?, "no cgroup\n");
    RFTRACE.set(FILE, "/a")?;
    assert_eq!(RFTRACE.read(FILE)?, "/a\n");
    for path in ["/no/such\n", "/a/cgroup.procs\n"] {
        assert_refused(FILE, path, Errno::INVAL)?;
    }
    RFTRACE.set(THREADS, own_pid())?;
    assert_eq!(traced(Tracer::Graph)?, 0);
    RFTRACE.truncate(FILE)?;
    assert_eq!(traced(Tracer::Graph)?, 0b1000);

    // Its removal must not widen the choice.
    RFTRACE.truncate(THREADS)?;
    let brief = Cgroup::create("/brief")?;
    RFTRACE.set(FILE, "/brief")?;
    drop(brief);
    assert_eq!(traced(Tracer::Graph)?, 0);
    Ok(())
}

fn a_cgroup_is_found_under_any_mount() -> Result<()> {
    let (upper, namesake) = (Cgroup::create("/a")?, Cgroup::create("/b")?);
    let lower = Cgroup::create("/a/b")?;
    let visits = upper.visit(4) + &lower.visit(2) + &namesake.visit(1);
    let file = RFTRACE.path("set_cgroup");
    Tracer::Function.start()?;
    for (mount, path) in [
        ("mount -t cgroup2 none /tmp", "/tmp/a/b"),
        ("mount --bind /sys/fs/cgroup/a /tmp", "/tmp/b"),
        (
            "mount --bind /sys/fs/cgroup/a /sys/fs/cgroup",
            "/sys/fs/cgroup/b",
        ),
        ("cd /sys/fs/cgroup/a", "./b/"),
    ] {
        RFTRACE.truncate("set_cgroup")?;
        let script = format!("{mount} && echo {path} >{}", file.display());
        shell(&["unshare", "-m"], &script)?;
        let traced = calls_in(Tracer::Function, || shell(&[], &visits).map(drop))?;
        assert_eq!(traced, 0b010, "{path}");
    }
    for path in [
        "/tmp\n",
        "/sys/fs/cgroup/none\n",
        "/sys/fs/cgroup/a/cgroup.procs\n",
    ] {
        assert_refused("set_cgroup", path, Errno::INVAL)?;
    }
    Ok(())
}

fn ids_are_those_of_the_writers_namespace() -> Result<()> {
    Tracer::Function.start()?;
    for (file, expected) in [(THREADS, 1), (PROCESSES, 1), (EXCLUDED, 2)] {
        // The outsider has no number inside, and is not shown there.
        RFTRACE.set(file, 2)?;
        RFTRACE.truncate("trace")?;
        let script = format!(
            "echo $$ >>{file}; cat {file}
            echo leaves 1 >/dev/workload; (echo leaves 2 >/dev/workload)
            echo 999 >>{file} || echo refused"
        );
        assert_eq!(
            shell(&["unshare", "--pid", "--fork"], &script)?,
            "1\nrefused\n"
        );
        assert_eq!(
            RFTRACE.function_trace()?.count("wl_leaf"),
            expected,
            "{file}"
        );
        assert_eq!(RFTRACE.read(file)?, "2\n");
        RFTRACE.truncate(file)?;
    }
    Ok(())
}

/// Calls `wl_leaf` once, in a child process that has the given pid.
fn call_leaf_as(pid: i32) -> Result<()> {
    const COMMAND: &str = "leaves 1";
    let device = File::options()
        .write(true)
        .open(rftrace_testkit::workload::DEVICE)?;
    // `struct clone_args`, as far as `set_tid_size`.
    let mut arguments = [0u64; 10];
    arguments[4] = libc::SIGCHLD as u64;
    (arguments[8], arguments[9]) = (&raw const pid as u64, 1);
    // SAFETY: The arguments and the pid outlive the call. Without flags it is a fork, and the child
    // makes only two plain system calls, on its own copies of `device` and `COMMAND`.
    let child = unsafe {
        let child = libc::syscall(
            libc::SYS_clone3,
            &raw const arguments,
            size_of_val(&arguments),
        );
        if child == 0 {
            let written = libc::write(device.as_raw_fd(), COMMAND.as_ptr().cast(), COMMAND.len());
            libc::_exit((written < 0).into());
        }
        child
    };
    ensure!(
        child == pid.into(),
        "clone3: {}",
        std::io::Error::last_os_error()
    );
    let ended = waitpid(Pid::from_raw(pid), WaitOptions::empty())?;
    ensure!(
        ended.and_then(|(_, status)| status.exit_status()) == Some(0),
        "the child failed"
    );
    Ok(())
}

fn unused_pid() -> Result<i32> {
    let is_unused = |pid: &i32| fs::metadata(format!("/proc/{pid}")).is_err();
    (30_000..32_000).find(is_unused).context("no pid is free")
}

fn a_reused_pid_is_not_traced() -> Result<()> {
    let (tracer, pid) = (Tracer::Function, unused_pid()?);
    tracer.start()?;
    for (file, expected) in [(THREADS, [1, 0]), (PROCESSES, [1, 0]), (EXCLUDED, [0, 1])] {
        // The list waits for the pid's first owner, and for no other.
        RFTRACE.set(file, pid)?;
        for expected in expected {
            assert_eq!(calls_in(tracer, || call_leaf_as(pid))?, expected, "{file}");
        }
        RFTRACE.truncate(file)?;
    }
    Ok(())
}

/// The first test of a call goes by a pid's low 16 bits.
fn pids_with_the_same_low_bits_are_told_apart() -> Result<()> {
    let _limit = system::Knob::set("/proc/sys/kernel/pid_max", "4194304")?;
    let low = unused_pid()?;
    let [kept, removed, never] = [1, 2, 3].map(|high| low + (high << 16));
    for tracer in TRACERS {
        tracer.start()?;
        RFTRACE.set(THREADS, format!("{kept} {removed}"))?;
        RFTRACE.append(THREADS, format!("!{removed}"))?;
        let traced = |pid| calls_in(tracer, || call_leaf_as(pid));
        assert_eq!([traced(removed)?, traced(never)?, traced(kept)?], [0, 0, 1]);
    }
    Ok(())
}

/// The scheduler's tracepoint for forks does not see io_uring's threads.
fn nor_is_one_that_io_uring_reuses() -> Result<()> {
    const POLLING_THREAD: u32 = 1 << 1;
    let pid = unused_pid()?;
    RFTRACE.set(THREADS, pid)?;
    call_leaf_as(pid)?;
    let _next = system::Knob::set("/proc/sys/kernel/ns_last_pid", &(pid - 1).to_string())?;
    // `struct io_uring_params`, whose third field is the flags.
    let mut parameters = [0u32; 30];
    parameters[2] = POLLING_THREAD;
    // SAFETY: The call writes only to the parameters, and returns a new descriptor or -1.
    let _ring = unsafe {
        let ring = libc::syscall(libc::SYS_io_uring_setup, 1, &raw mut parameters);
        ensure!(ring >= 0, "{}", std::io::Error::last_os_error());
        OwnedFd::from_raw_fd(ring as i32)
    };
    assert!(fs::exists(format!("/proc/self/task/{pid}"))?);
    assert_eq!(RFTRACE.read(THREADS)?, NO_TASKS);
    Ok(())
}

fn nothing_is_traced_after_the_last_task_exits() -> Result<()> {
    let (tracer, older) = (Tracer::Graph, Task::spawn("older", 1)?);
    RFTRACE.set("options/function-fork", 1)?;
    tracer.start()?;
    for file in [THREADS, PROCESSES] {
        let script = format!("echo $$ >{file}; echo leaves 3 >/dev/workload");
        assert_eq!(calls_in(tracer, || shell(&[], &script).map(drop))?, 3);
        assert_eq!(RFTRACE.read(file)?, NO_TASKS);
        assert_eq!(traced_family(tracer, &older)?, 0);
        // Nor does an empty addition turn the list into a clear one.
        RFTRACE.append(file, "")?;
        assert_eq!(traced_family(tracer, &older)?, 0);
        RFTRACE.truncate(file)?;
    }
    Ok(())
}

fn bad_ids_are_refused() -> Result<()> {
    for file in [EXCLUDED, PROCESSES] {
        RFTRACE.set(file, 1)?;
        for words in ["4194304\n", "-1\n", "2 bash\n"] {
            assert_refused(file, words, Errno::INVAL)?;
        }
    }
    Ok(())
}

fn the_cpumask_selects_cpus() -> Result<()> {
    const FILE: &str = "tracing_cpumask";
    let far = Task::spawn("far", 1)?;
    assert_eq!(RFTRACE.read(FILE)?, FTRACE.read(FILE)?);
    for tracer in TRACERS {
        tracer.start()?;
        for mask in [2, 0, 1, 3] {
            RFTRACE.set(FILE, mask)?;
            assert_eq!(RFTRACE.read(FILE)?, format!("{mask}\n"));
            let calls = calls_in(tracer, || {
                run("leaves 1").and_then(|()| far.run("leaves 2"))
            })?;
            assert_eq!((calls, RFTRACE.stats()?.lost()), (mask, 0));
        }
    }
    for mask in ["4\n", "xyz\n", "-1\n"] {
        assert_refused(FILE, mask, Errno::INVAL)?;
    }
    Ok(())
}
