// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `rftrace record` puts in its file.

use super::shell::Shell;
use crate::support::{
    background::{Process, Repeat},
    *,
};
use rustix::process::Signal;
use std::{fs, process::Command};

tests![
    a_command_and_its_children_are_recorded_and_nobody_else,
    a_running_process_is_followed_with_its_threads,
    a_call_that_began_earlier_is_the_root,
    a_threshold_keeps_the_calls_that_have_not_returned,
    a_cgroup_is_followed,
    the_recorder_leaves_itself_out_of_the_whole_machine,
    modules_that_came_and_went_keep_their_names,
    values_are_typed_from_btf,
    losses_are_counted_and_reported,
    a_fork_and_exec_loop_loses_nothing_at_the_defaults,
    busy_cpus_lose_nothing_at_the_defaults,
    a_quiet_cpu_keeps_each_call_once,
];

fn a_command_and_its_children_are_recorded_and_nobody_else() -> Result<()> {
    let shell = Shell::new()?;
    let bystander = Repeat::on(1, || run("leaves 1").map(|()| sleep(millis(20))));
    let script = "echo tree 2 >/dev/workload; (echo leaves 5 >/dev/workload); echo said; exit 7";
    let ended = shell.run(&format!("rftrace record -l 'wl_*' -- sh -c '{script}'"))?;
    drop(bystander);
    assert_eq!(
        (ended.status, &*ended.out),
        (Some(7), "said\n"),
        "{ended:?}"
    );
    assert!(
        ended.err.starts_with("rftrace: 34 events, 0 lost, "),
        "{ended:?}"
    );
    assert_eq!(
        shell.calls()?,
        ["wl_branch 2", "wl_leaf 11", "wl_tree 2", "wl_twig 2"]
    );
    Ok(())
}

fn a_running_process_is_followed_with_its_threads() -> Result<()> {
    let shell = Shell::new()?;
    let old_thread = Task::spawn("old", 1)?;
    let tracing = shell.start(&format!(
        "record -l 'wl_*' -g wl_twig -p {}",
        std::process::id()
    ))?;
    old_thread.run("tree 1")?;
    Task::spawn("new", 0)?.run("tree 2")?;
    assert_eq!(tracing.interrupt()?.status, Some(0));
    assert_eq!(shell.calls()?, ["wl_leaf 3", "wl_twig 3"]);
    shell.refused(
        &format!("rftrace record -p {}", old_thread.pid),
        1,
        "is a thread",
    )
}

fn a_threshold_keeps_the_calls_that_have_not_returned() -> Result<()> {
    let shell = Shell::new()?;
    let (mut sleeper, mut spinner) = (Task::spawn("sleeper", 0)?, Task::spawn("spinner", 1)?);
    let pid = std::process::id();
    let tracing = shell.start(&format!(
        "record -b 100 -l wl_park,wl_hog -t 100ms -p {pid}"
    ))?;
    let whole = timed(|| {
        sleeper.park()?;
        spinner.hog()?;
        sleep(millis(300));
        // The module cannot stop while a task spins in the kernel, but the recording does.
        let dir = tracing.dir();
        let ending = std::thread::spawn(|| tracing.interrupt());
        wait_until("recording stops", || Ok(dir.read("tracing_on")? == "0\n"))?;
        spinner.release()?;
        ending.join().expect("it does not panic").map(drop)
    })?;
    let replay = shell.ok("rftrace replay")?.out;
    for function in ["wl_park", "wl_hog"] {
        let is_its = |line: &&str| line.contains(function) && line.contains("still running");
        let line = replay.lines().find(is_its);
        let line = line.with_context(|| format!("no {function} in {replay}"))?;
        assert_between(super::slow::time_before(line, " |")?, millis(300), whole);
    }
    Ok(())
}

fn a_cgroup_is_followed() -> Result<()> {
    let shell = Shell::new()?;
    let group = "/sys/fs/cgroup/recorded";
    fs::create_dir(group)?;
    let script = format!("echo leaves 100 >/dev/workload; echo $$ >{group}/cgroup.procs; echo leaves 3 >/dev/workload");
    let ended = shell.ok(&format!(
        "rftrace record -l wl_leaf --cgroup {group} -- sh -c '{script}'"
    ));
    fs::remove_dir(group)?;
    ended?;
    assert_eq!(shell.calls()?, ["wl_leaf 3"]);
    Ok(())
}

fn the_recorder_leaves_itself_out_of_the_whole_machine() -> Result<()> {
    let shell = Shell::new()?;
    // Its threads read and sleep all the while, and nobody else does: `Shell::ok` would wait in
    // `ppoll` on arm64.
    let mut recorder =
        shell.spawn("record -l sys_clock_nanosleep,sys_ppoll,sys_sync -a -- sync")?;
    ensure!(recorder.0.wait()?.success());
    let prefix = arch::SYSCALL_WITHOUT_ARGUMENTS_PREFIX;
    assert_eq!(shell.calls()?, [format!("{prefix}sync 1")]);
    Ok(())
}

fn modules_that_came_and_went_keep_their_names() -> Result<()> {
    let shell = Shell::new()?;
    // The pause lets the recorder consume the first module's events before the second comes.
    let visit = |name, calls| {
        format!("insmod /data/{name}.ko; echo {calls} >/sys/module/{name}/parameters/call; rmmod {name}; sleep 0.1;")
    };
    let script = visit("plugin_a", 3) + &visit("plugin_b", 5);
    shell.ok(&format!(
        "rftrace record -l ':mod:plugin_a,:mod:plugin_b' -- sh -c '{script}'"
    ))?;
    let expected = [
        "plugin_helper [plugin_a] 3",
        "plugin_helper [plugin_b] 5",
        "plugin_init [plugin_a] 1",
        "plugin_init [plugin_b] 1",
    ];
    assert_eq!(shell.calls()?, expected);
    Ok(())
}

fn values_are_typed_from_btf() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok("rftrace record --args -l ksys_write,kfree -g ksys_write -- sh -c 'echo leaves 1 >/dev/workload'")?;
    let replay = shell.ok("rftrace replay")?.out;
    assert!(
        replay.contains("ksys_write(fd=1, buf=0x") && replay.contains("count=9)"),
        "{replay}"
    );
    assert!(replay.contains("= 9"), "{replay}");
    Ok(())
}

fn losses_are_counted_and_reported() -> Result<()> {
    let shell = Shell::new()?;
    let ended =
        shell.ok("rftrace record -b 8 -l wl_leaf -- sh -c 'echo leaves 100000 >/dev/workload'")?;
    let numbers: Vec<u64> = ended
        .err
        .split(' ')
        .filter_map(|word| word.parse().ok())
        .collect();
    let (events, lost) = (numbers[0], numbers[1]);
    assert!(
        lost > 0 && events + lost == 200_000 && ended.err.contains("raise --buffer-size"),
        "{ended:?}"
    );
    assert!(shell.report()?.contains(&format!("\"lost\": {lost},")));
    Ok(())
}

/// It records more than the buffers hold, so the recorder has to keep up.
fn a_fork_and_exec_loop_loses_nothing_at_the_defaults() -> Result<()> {
    // Enough without the timer's interrupts, of which a fast host has few.
    const ROUNDS: u64 = 200;
    const BOTH_BUFFERS_BYTES: u64 = 2 * (16 << 20);
    let shell = Shell::new()?;
    let ended = shell.ok(&format!(
        "rftrace record -- sh -c 'i=0; while [ $((i += 1)) -le {ROUNDS} ]; do /bin/true; done'"
    ))?;
    let events: u64 = ended.err.split(' ').nth(1).context("no summary")?.parse()?;
    assert!(events * 8 > BOTH_BUFFERS_BYTES, "too few: {ended:?}");
    assert!(ended.err.contains(" 0 lost"), "{ended:?}");
    let calls = shell.calls()?;
    assert!(calls.iter().all(|row| !row.starts_with("0x")), "{calls:?}");
    // One more for the shell.
    let execve = arch::syscall("execve ");
    let execs = calls.iter().find(|row| row.starts_with(&execve));
    assert_eq!(execs, Some(&format!("{execve}{}", ROUNDS + 1)));
    Ok(())
}

/// Each CPU does nothing but record, and more than its buffer holds.
fn busy_cpus_lose_nothing_at_the_defaults() -> Result<()> {
    const WRITES: usize = 120;
    const LEAVES: usize = 10_000;
    const { assert!(WRITES * LEAVES * 16 > 16 << 20) };
    let (shell, cpus) = (Shell::new()?, std::thread::available_parallelism()?.get());
    let work = format!("for _ in $(seq {WRITES}); do echo leaves {LEAVES} >/dev/workload; done");
    let script = format!(
        "for cpu in $(seq 0 {}); do taskset -c $cpu sh work & done; wait",
        cpus - 1
    );
    fs::write(shell.path("work"), work)?;
    let ended = shell.ok(&format!("rftrace record -l wl_leaf -- sh -c '{script}'"))?;
    assert!(ended.err.contains(" 0 lost"), "{ended:?}");
    assert_eq!(
        shell.calls()?,
        [format!("wl_leaf {}", cpus * WRITES * LEAVES)]
    );
    Ok(())
}

/// The recorder reads the same page many times while that fills.
fn a_quiet_cpu_keeps_each_call_once() -> Result<()> {
    let shell = Shell::new()?;
    let script = "for _ in $(seq 40); do echo leaves 3 >/dev/workload; sleep 0.02; done";
    shell.ok(&format!("rftrace record -l wl_leaf -- sh -c '{script}'"))?;
    assert_eq!(shell.calls()?, ["wl_leaf 120"]);
    Ok(())
}

fn a_call_that_began_earlier_is_the_root() -> Result<()> {
    let shell = Shell::new()?;
    let sleeper = Process::spawn(Command::new("sleep").arg("1000"))?;
    let pid = sleeper.0.id();
    let stack = || fs::read_to_string(format!("/proc/{pid}/stack"));
    wait_until("it sleeps", || Ok(stack()?.contains("hrtimer_nanosleep")))?;
    let filter = "hrtimer_nanosleep,do_nanosleep,hrtimer_active";
    let tracing = shell.start(&format!("record -b 100 -l {filter} -p {pid}"))?;
    sleeper.signal(Signal::KILL)?;
    tracing.wait()?;
    let stacks = shell
        .ok("rftrace export --format folded --raw-times")?
        .out
        .replace("_[k]", "");
    assert!(
        stacks.contains("hrtimer_nanosleep;do_nanosleep;hrtimer_active "),
        "{stacks}"
    );
    Ok(())
}
