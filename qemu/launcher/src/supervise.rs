// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows a running guest to its end: passes its streams on, and decides the [`Outcome`].
//!
//! Each socket has a thread that turns it into [`Event`]s, so a blocked reader of standard output
//! holds up neither the console nor the time limit.

use crate::console::Console;
use crate::machine::Machine;
use crate::options::Options;
use crate::outcome::Outcome;
use anyhow::{Context, Result};
use rftrace_init::Verdict;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{channel, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// How long a guest runs on after the first line of a report, to print the rest.
const REPORT_TIME: Duration = Duration::from_secs(5);
/// How long a guest that timed out gets for each SysRq key.
const SYSRQ_TIME: Duration = Duration::from_millis(700);

enum Event {
    ConsoleLine(String),
    /// This many bytes came through a data port.
    Received(usize),
    Verdict(Verdict),
    Failed(anyhow::Error),
}

pub fn run(machine: Machine, options: &Options) -> Result<Outcome> {
    let Machine {
        qemu,
        console,
        stdout,
        stderr,
        out,
        verdict,
    } = machine;
    let (events, inbox) = channel();
    let mut watch = Watch {
        inbox,
        console: Console::default(),
        console_input: console.try_clone()?,
        answer: verdict.try_clone()?,
        verdict: None,
        received: 0,
    };
    let out_dir = options.out.clone();
    serve(&events, move |events| read_console(console, events));
    serve(&events, move |events| read_verdict(verdict, events));
    serve(&events, move |events| {
        relay(DataPort(stdout, events), io::stdout())
    });
    serve(&events, move |events| {
        relay(DataPort(stderr, events), io::stderr())
    });
    serve(&events, move |events| {
        unpack(DataPort(out, events), out_dir.as_deref())
    });
    drop(events);

    let outcome = watch.until_the_end(options);
    drop(qemu);
    Ok(outcome)
}

struct Watch {
    inbox: Receiver<Event>,
    console: Console,
    console_input: UnixStream,
    answer: UnixStream,
    verdict: Option<Verdict>,
    received: u64,
}

/// Why [`Watch::step`] has no more to do.
enum Stop {
    QemuExited,
    Deadline,
    Failed(anyhow::Error),
}

impl Watch {
    fn until_the_end(&mut self, options: &Options) -> Outcome {
        let mut deadline = options.time_limit().map(|limit| Instant::now() + limit);
        let mut reported = false;
        let stop = loop {
            if let Err(stop) = self.step(deadline) {
                break stop;
            }
            // Somebody at a shell may want to look around after a warning.
            if !reported && self.console.first_report().is_some() && !options.is_interactive() {
                reported = true;
                deadline = Some(Instant::now() + REPORT_TIME);
            }
        };
        if let Some(summary) = self.console.summary() {
            return Outcome::KernelReport(summary);
        }
        match (stop, self.verdict) {
            (Stop::QemuExited, Some(verdict)) if self.received >= verdict.bytes_sent => {
                Outcome::of(verdict)
            }
            (Stop::QemuExited, _) => {
                self.console.show();
                Outcome::Lost
            }
            (Stop::Deadline, _) => {
                self.show_stacks();
                Outcome::TimedOut
            }
            (Stop::Failed(error), _) if is_broken_pipe(&error) => Outcome::OutputClosed,
            (Stop::Failed(error), _) => Outcome::Error(error),
        }
    }

    fn step(&mut self, deadline: Option<Instant>) -> Result<(), Stop> {
        let patience = match deadline {
            Some(deadline) => deadline
                .checked_duration_since(Instant::now())
                .ok_or(Stop::Deadline)?,
            None => Duration::MAX,
        };
        match self.inbox.recv_timeout(patience) {
            Ok(Event::ConsoleLine(line)) => self.console.push(line),
            Ok(Event::Received(bytes)) => {
                self.received += bytes as u64;
                self.answer_if_complete();
            }
            Ok(Event::Verdict(verdict)) => {
                self.verdict = Some(verdict);
                self.answer_if_complete();
            }
            Ok(Event::Failed(error)) => return Err(Stop::Failed(error)),
            Err(RecvTimeoutError::Timeout) => return Err(Stop::Deadline),
            Err(RecvTimeoutError::Disconnected) => return Err(Stop::QemuExited),
        }
        Ok(())
    }

    fn answer_if_complete(&mut self) {
        if self
            .verdict
            .is_some_and(|verdict| self.received >= verdict.bytes_sent)
        {
            // Fails only if QEMU has gone, which the readers report.
            let _ = self.answer.write_all(b"\n");
        }
    }

    /// Asks the kernel what its CPUs are doing and which tasks are blocked.
    fn show_stacks(&mut self) {
        self.console.show();
        for key in [b'8', b'l', b'w'] {
            // Ctrl-A b makes QEMU send a break. If QEMU has gone there is nothing more to show.
            let _ = self.console_input.write_all(&[0x01, b'b', key]);
            let deadline = Instant::now() + SYSRQ_TIME;
            while self.step(Some(deadline)).is_ok() {}
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}

/// Runs a socket's reader on its own thread. Sending fails only once the outcome is decided.
fn serve(
    events: &Sender<Event>,
    reader: impl FnOnce(&Sender<Event>) -> Result<()> + Send + 'static,
) {
    let events = events.clone();
    thread::spawn(move || {
        if let Err(error) = reader(&events) {
            let _ = events.send(Event::Failed(error));
        }
    });
}

/// The lines of a socket. If QEMU exits with input unread, the end arrives as an error.
fn lines(socket: UnixStream) -> impl Iterator<Item = String> {
    let lines = BufReader::new(socket).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).trim_end().into())
}

fn read_console(socket: UnixStream, events: &Sender<Event>) -> Result<()> {
    for line in lines(socket) {
        let _ = events.send(Event::ConsoleLine(line));
    }
    Ok(())
}

fn read_verdict(socket: UnixStream, events: &Sender<Event>) -> Result<()> {
    if let Some(line) = lines(socket).next() {
        let verdict = Verdict::parse(&line).with_context(|| format!("bad verdict {line:?}"))?;
        let _ = events.send(Event::Verdict(verdict));
    }
    Ok(())
}

/// A port whose bytes count towards [`Verdict::bytes_sent`].
struct DataPort<'a>(UnixStream, &'a Sender<Event>);

impl Read for DataPort<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.read(buffer)?;
        let _ = self.1.send(Event::Received(bytes));
        Ok(bytes)
    }
}

/// Flushes after every read, so that an unfinished line shows at once.
fn relay(mut port: DataPort, mut output: impl Write) -> Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let bytes = port.read(&mut buffer)?;
        if bytes == 0 {
            return Ok(());
        }
        output
            .write_all(&buffer[..bytes])
            .and_then(|()| output.flush())
            .context("passing on the command's output")?;
    }
}

fn unpack(mut port: DataPort, folder: Option<&Path>) -> Result<()> {
    if let Some(folder) = folder {
        let mut archive = tar::Archive::new(&mut port);
        // The guest's clock is not the host's.
        archive.set_preserve_mtime(false);
        archive
            .unpack(folder)
            .with_context(|| format!("writing to {}", folder.display()))?;
    }
    io::copy(&mut port, &mut io::sink())?;
    Ok(())
}
