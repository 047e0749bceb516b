// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the `rftrace` command costs at its defaults, with all of its own work on the same CPU.

use crate::arch::GOALS;
use crate::mix::Mix;
use crate::report::Report;
use crate::timing::{mean, nanoseconds};
use crate::whole_kernel::Baseline;
use anyhow::{bail, ensure, Context, Result};
use clap::ValueEnum;
use rustix::process::{kill_process, Pid, Signal};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, ChildStderr, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

/// The rounds that are timed. They span several periods of a command's own work, and a recording
/// of them outgrows the default buffer.
const ROUNDS: u64 = 8;

/// What this program does as another's child.
#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    /// Makes a system call a hundred times a second.
    Watched,
    /// Reads lines of a mix and a number of rounds, and answers each with the time of a round.
    Worker,
}

impl Role {
    pub fn play(self) -> Result<()> {
        match self {
            Self::Watched => loop {
                thread::sleep(Duration::from_millis(10));
            },
            Self::Worker => io::stdin().lines().try_for_each(|line| {
                let line = line?;
                let (mix, rounds) = line.split_once(' ').context("no number of rounds")?;
                let mix = Mix::from_str(mix, false).map_err(anyhow::Error::msg)?;
                println!("{}", mean(rounds.parse()?, || mix.run())?);
                Ok(())
            }),
        }
    }
}

/// A child with pipes, which is killed if it is dropped while it runs.
struct Process {
    child: Child,
    messages: BufReader<ChildStderr>,
}

impl Process {
    fn start(command: &mut Command) -> Result<Self> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .with_context(|| format!("starting {command:?}"))?;
        let messages = BufReader::new(child.stderr.take().context("no pipe")?);
        Ok(Self { child, messages })
    }

    fn playing(role: &str) -> Result<Self> {
        Self::start(Command::new(env::current_exe()?).args(["--role", role]))
    }

    /// Asks a [`Role::Worker`] for the time of a round.
    fn time(&mut self, mix: Mix, rounds: u64) -> Result<f64> {
        let input = self.child.stdin.as_mut().context("no pipe")?;
        input.write_all(format!("{mix} {rounds}\n").as_bytes())?;
        let mut answer = String::new();
        BufReader::new(self.child.stdout.as_mut().context("no pipe")?).read_line(&mut answer)?;
        ensure!(
            !answer.is_empty(),
            "the worker has ended: {}",
            self.finish()?
        );
        Ok(answer.trim().parse()?)
    }

    fn await_tracing(&mut self) -> Result<()> {
        let mut said = String::new();
        while !said.contains("Ctrl-C stops") {
            ensure!(
                self.messages.read_line(&mut said)? > 0,
                "rftrace has ended: {said}"
            );
        }
        Ok(())
    }

    /// Of all its threads, in nanoseconds.
    fn cpu_time(&self) -> Result<f64> {
        let mut total = 0.0;
        for task in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let stat = fs::read_to_string(task?.path().join("schedstat"))?;
            total += stat.split(' ').next().unwrap_or("").parse::<f64>()?;
        }
        Ok(total)
    }

    /// Waits until it has caught up with its work, and returns the CPU time that this took.
    fn catch_up(&self) -> Result<f64> {
        const STEP: Duration = Duration::from_millis(100);
        let start = self.cpu_time()?;
        let mut last = start;
        for _ in 0..600 {
            thread::sleep(STEP);
            let now = self.cpu_time()?;
            if now - last < STEP.as_nanos() as f64 / 4.0 {
                return Ok(now - start);
            }
            last = now;
        }
        bail!("rftrace stays busy while its command is idle")
    }

    /// Closes its input, and returns what it has said once it has succeeded.
    fn finish(&mut self) -> Result<String> {
        drop(self.child.stdin.take());
        let mut said = String::new();
        self.messages.read_to_string(&mut said)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "{status}: {said}");
        Ok(said)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The place of a recording, which is removed on drop.
struct TraceFile(PathBuf);

impl TraceFile {
    fn new() -> Self {
        Self(env::temp_dir().join(format!("rftrace-bench-{}.data", process::id())))
    }

    fn record(&self, rftrace: &Path) -> Command {
        let mut command = Command::new(rftrace);
        command.args(["record", "-o"]).arg(&self.0);
        command
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The number before `words` in a command's summary.
fn count_before(said: &str, words: &str) -> Result<u64> {
    let number = said
        .split_once(words)
        .and_then(|(before, _)| before.rsplit(' ').next());
    let number = number.and_then(|number| number.parse().ok());
    number.with_context(|| format!("no count of{words} in: {said}"))
}

pub fn other_tasks(report: &mut Report, rftrace: &Path) -> Result<()> {
    report.section("The slowdown of other tasks, while a command watches one");
    let watched = Process::playing("watched")?;
    let baselines = Baseline::of_each_mix()?;
    let file = TraceFile::new();
    let mut slow = Command::new(rftrace);
    slow.args(["slow", "1s"]);
    for (name, mut command, traced) in [
        ("slow", slow, " system calls"),
        ("record", file.record(rftrace), " events"),
    ] {
        let mut tracer = Process::start(command.args(["-p", &watched.child.id().to_string()]))?;
        tracer.await_tracing()?;
        tracer.catch_up()?;
        for Baseline { mix, time } in &baselines {
            mix.warm_up()?;
            let slowdown = mean(ROUNDS, || mix.run())? / time;
            report.slowdown(
                &format!("rftrace {name} -p: {mix}"),
                slowdown,
                GOALS.other_tasks,
            );
        }
        kill_process(Pid::from_child(&tracer.child), Signal::INT)?;
        let said = tracer.finish()?;
        ensure!(
            count_before(&said, traced)? > 0,
            "nothing was traced: {said}"
        );
    }
    Ok(())
}

pub fn recorded_command(report: &mut Report, rftrace: &Path) -> Result<()> {
    report.section("A command under rftrace record, until the recorder has caught up");
    let mut worker = Process::playing("worker")?;
    let untraced = |mix| worker.time(mix, 3).and_then(|_| worker.time(mix, ROUNDS));
    let untraced = Mix::ALL
        .into_iter()
        .map(untraced)
        .collect::<Result<Vec<_>>>()?;
    worker.finish()?;

    let file = TraceFile::new();
    let mut command = file.record(rftrace);
    command
        .arg("--")
        .arg(env::current_exe()?)
        .args(["--role", "worker"]);
    let mut recorder = Process::start(&mut command)?;
    let starting = nanoseconds(|| recorder.time(Mix::Syscalls, 1).map(drop))?;
    for (mix, untraced) in Mix::ALL.into_iter().zip(untraced) {
        recorder.time(mix, 1)?;
        recorder.catch_up()?;
        let before = recorder.cpu_time()?;
        let time = recorder.time(mix, ROUNDS)? + recorder.catch_up()? / ROUNDS as f64;
        let own = (recorder.cpu_time()? - before) / ROUNDS as f64;
        report.slowdown(
            &format!("{mix}: slowdown"),
            time / untraced,
            GOALS.recorded_command,
        );
        report.slowdown(
            &format!("{mix}: of that, the recorder's threads"),
            own / untraced,
            None,
        );
    }
    let (size, mut said) = (fs::metadata(&file.0)?.len(), String::new());
    let ending = nanoseconds(|| recorder.finish().map(|text| said = text))?;
    let final_size = fs::metadata(&file.0)?.len();

    let events = count_before(&said, " events")? as f64;
    report.single("million events", events / 1e6);
    report.single("bytes an event", final_size as f64 / events);
    report.long_time("once: starting, with a first round", starting);
    report.long_time("once: ending, with its waits", ending);
    if count_before(&said, " lost")? > 0 {
        report.failure(said.trim());
    }
    // Work that is put off until the end would not be in the slowdown.
    if size < final_size / 10 * 9 {
        report.failure(&format!(
            "only {size} of {final_size} bytes were written in time"
        ));
    }
    Ok(())
}
