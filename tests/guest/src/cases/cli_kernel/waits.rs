// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who woke a task and who held its lock, as `slow` and the `replay` of a `record` tell alike.

use super::{
    shell::Shell,
    slow::{time_before, workload},
};
use crate::support::{background::Process, *};
use std::{fs, process::Command};

tests![
    the_holder_of_a_lock_is_named_and_wakes_its_waiter,
    a_writer_is_told_of_the_readers,
    an_interrupt_or_an_untraced_worker_is_the_waker,
    a_hung_task_is_shown_with_the_holder_of_the_moment,
    a_task_that_hung_before_the_trace_has_its_holder,
    ids_are_those_of_the_recorders_namespace,
    the_verdict_says_where_a_call_ran,
];

const OPTIONS: &str = "-l 'wl_*,schedule'";

/// What `slow` and `replay` show of the calls of `root` by `target`.
fn both(
    shell: &Shell,
    root: &str,
    target: &str,
    mut prepare: impl FnMut() -> Result<()>,
) -> Result<[String; 2]> {
    let mut run = |line: String| {
        prepare()?;
        Ok::<_, anyhow::Error>(shell.ok(&line)?.out.replace(" [workload]", ""))
    };
    Ok([
        run(format!("rftrace slow 50ms -g {root} {OPTIONS} {target}"))?,
        run(format!(
            "rftrace record -g {root} {OPTIONS} {target} && rftrace replay"
        ))?,
    ])
}

/// The last line that tells of a wait.
fn last_wait(text: &str) -> Result<&str> {
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    lines
        .rfind(|line| line.contains("blocked "))
        .context(text.to_owned())
}

/// Older kernels keep no trustworthy reader in an rwsem, and no lock in a blocked task.
fn kernel_tracks_blockers() -> bool {
    !kernel::is("6.12") && kernel::address_of("is_rwsem_reader_owned").is_ok()
}

/// What a lock is called. Under `PREEMPT_RT` it is an `rt_mutex`, but to a writer that waits for readers.
fn name_of(lock: &'static str, under_rt: &'static str) -> &'static str {
    if kernel::is("rt") {
        under_rt
    } else {
        lock
    }
}

/// A shell that waits for the mutex.
fn hung_task() -> Result<Process> {
    let waiter = Process::spawn(Command::new("sh").args(["-c", "echo take_mutex >/dev/workload"]))?;
    let stack = format!("/proc/{}/stack", waiter.0.id());
    wait_until("it hangs", || {
        Ok(fs::read_to_string(&stack)?.contains("wl_want_lock"))
    })?;
    Ok(waiter)
}

fn the_holder_of_a_lock_is_named_and_wakes_its_waiter() -> Result<()> {
    let (shell, mut holder) = (Shell::new()?, Task::spawn("holder", 1)?);
    for (hold, take, lock) in [
        ("mutex", "mutex", "mutex"),
        ("write", "read", "rwsem"),
        ("rt", "rt", "rt_mutex"),
    ] {
        let target = format!("-- {}", workload(&format!("take_{take}")));
        let texts = both(&shell, "wl_want_lock", &target, || {
            holder.enter(&format!("hold_{hold} 300"))
        })?;
        let lock = name_of(lock, "rt_mutex");
        let held = format!("{lock} held by holder-{}", holder.pid);
        let cause = format!("; {held}; woken by holder-{} in wl_keep_lock", holder.pid);
        for text in &texts {
            assert!(last_wait(text)?.contains(&cause), "{text}");
        }
        let blocked = time_before(&texts[0], &format!("blocked in wl_want_lock ({held})"))?;
        assert!(blocked > millis(50), "{}", texts[0]);
    }
    Ok(())
}

fn a_writer_is_told_of_the_readers() -> Result<()> {
    let (shell, mut first) = (Shell::new()?, Task::spawn("first", 1)?);
    let mut second = Task::spawn("second", 1)?;
    first.enter("hold_read 300")?;
    second.enter("hold_read 300")?;
    let command = workload("take_write");
    let ended = shell.ok(&format!(
        "rftrace slow 50ms -g wl_want_lock {OPTIONS} -- {command}"
    ))?;
    let wait = last_wait(&ended.out)?;
    let named = format!(
        "; rwsem held by 2 readers, among them second-{};",
        second.pid
    );
    let is_named = wait.contains(&named);
    assert!(
        is_named
            || wait.contains(&format!(
                "; {} held by 2 readers;",
                name_of("rwsem", "lock")
            )),
        "{ended:?}"
    );
    assert!(is_named || !kernel_tracks_blockers(), "{ended:?}");
    Ok(())
}

fn an_interrupt_or_an_untraced_worker_is_the_waker() -> Result<()> {
    let shell = Shell::new()?;
    for (command, waker) in [
        ("hardirq", format!("irq {} ", arch::TIMER_INTERRUPT)),
        ("softirq", "softirq HRTIMER ".into()),
        ("worker", "kworker/".into()),
    ] {
        let target = format!("-- {}", workload(&format!("await_{command} 200000")));
        let texts = both(&shell, "wl_await", &target, || Ok(()))?;
        for text in &texts {
            let (_, cause) = last_wait(text)?
                .split_once("; woken by ")
                .context(text.clone())?;
            assert!(cause.starts_with(&waker), "{text}");
            assert!(
                cause.contains(" in wl_answer") && !text.contains("held"),
                "{text}"
            );
        }
        let verdict = format!("blocked in wl_await (woken by {}", waker.trim_end());
        assert!(
            time_before(&texts[0], &verdict)? > millis(50),
            "{}",
            texts[0]
        );
    }
    Ok(())
}

/// The lock passes from the first holder to the second, while the traced task goes on waiting.
fn a_hung_task_is_shown_with_the_holder_of_the_moment() -> Result<()> {
    let shell = Shell::new()?;
    for (command, then) in [("slow 50ms", "true"), ("record", "rftrace replay")] {
        let mut first = Task::spawn("first", 1)?;
        first.enter("hold_write")?;
        let second =
            Process::spawn(Command::new("sh").args(["-c", "echo hold_write >/dev/workload"]))?;
        let is_in = |function: &str, pid: &str| {
            let stack = fs::read_to_string(format!("/proc/{}/stack", pid.trim()));
            Ok(stack.is_ok_and(|stack| stack.contains(function)))
        };
        let second_pid = second.0.id().to_string();
        wait_until("the second waits", || is_in("wl_keep_lock", &second_pid))?;
        let script = "echo $$ >pid; echo take_read >/dev/workload";
        let tracing = shell.start(&format!(
            "{command} -g wl_want_lock {OPTIONS} -- sh -c '{script}'"
        ))?;
        wait_until("the third waits", || {
            is_in(
                "wl_want_lock",
                &fs::read_to_string(shell.path("pid")).unwrap_or_default(),
            )
        })?;
        first.release()?;
        wait_until("the second holds", || is_in("wl_park", &second_pid))?;
        std::thread::sleep(millis(100));
        // A shell catches SIGINT, which would not end its wait.
        tracing.process.signal(rustix::process::Signal::TERM)?;
        let text = tracing.wait()?.out + &shell.ok(then)?.out;
        let wait = last_wait(&text)?;
        assert!(
            wait.contains(&format!(
                "{} held by sh-{second_pid}",
                name_of("rwsem", "rt_mutex")
            )),
            "{text}"
        );
        assert!(!wait.contains("woken"), "{text}");
    }
    Ok(())
}

fn a_task_that_hung_before_the_trace_has_its_holder() -> Result<()> {
    let (shell, mut holder) = (Shell::new()?, Task::spawn("holder", 1)?);
    holder.enter("hold_mutex")?;
    let waiter = hung_task()?;
    let texts = both(
        &shell,
        "wl_want_lock",
        &format!("-d 300ms -p {}", waiter.0.id()),
        || Ok(()),
    );
    holder.release()?;
    for text in texts? {
        let (wait, held) = (
            last_wait(&text)?,
            format!("; mutex held by holder-{}", holder.pid),
        );
        assert_eq!(wait.contains(&held), !kernel::is("6.12"), "{text}");
        assert!(wait.contains(&held) || !wait.contains("held"), "{text}");
    }
    Ok(())
}

fn ids_are_those_of_the_recorders_namespace() -> Result<()> {
    let shell = Shell::new()?;
    let script = format!(
        "echo hold_mutex 300 >/dev/workload & echo $!
        until grep -q 'parked 1' /dev/workload; do :; done
        rftrace record -g wl_want_lock {OPTIONS} -- {}",
        workload("take_mutex")
    );
    fs::write(shell.path("script"), script)?;
    let ended = shell.ok("unshare -pf --mount-proc sh script && rftrace replay")?;
    let pid = ended.out.lines().next().context("no pid")?;
    let cause = format!("mutex held by sh-{pid}; woken by sh-{pid} in wl_keep_lock");
    assert!(last_wait(&ended.out)?.contains(&cause), "{ended:?}");
    Ok(())
}

fn the_verdict_says_where_a_call_ran() -> Result<()> {
    let command = workload("spin 200000");
    let ended = Shell::new()?.ok(&format!(
        "rftrace slow 150ms -s write -l 'wl_*' -- {command}"
    ))?;
    let heading = ended.out.lines().rfind(|line| line.starts_with("# "));
    let running = time_before(heading.context("no tree")?, "running in wl_spin")?;
    assert!(running > millis(20), "{ended:?}");
    Ok(())
}
