// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the command, or an interactive shell, and ends whatever it leaves behind.

use crate::port::Port;
use anyhow::{Context, Result};
use rftrace_init::{COMMAND_FILE, DATA_DIR, STDERR_PORT, STDOUT_PORT};
use rustix::io::Errno;
use rustix::process::{kill_process_group, wait, Pid, Signal, WaitOptions};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

pub struct Ended {
    pub status: u8,
    pub bytes_sent: u64,
}

pub fn run() -> Result<Ended> {
    // In a session of its own, the command's `kill 0` stays among its own processes.
    let mut setsid = Command::new("/bin/setsid");
    setsid
        .current_dir(DATA_DIR)
        .env("PATH", "/bin")
        .env("HOME", DATA_DIR)
        .env("RFTRACE_KO", format!("{DATA_DIR}/rftrace.ko"));
    if Path::new(COMMAND_FILE).exists() {
        run_command(setsid)
    } else {
        run_interactive(setsid)
    }
}

/// The command writes to pipes, since a port can be opened only once and `>/dev/stderr` would fail.
fn run_command(mut setsid: Command) -> Result<Ended> {
    let (stdout, stderr) = (Port::open(STDOUT_PORT)?, Port::open(STDERR_PORT)?);
    let mut shell = setsid
        .args(["sh", "-c", &std::fs::read_to_string(COMMAND_FILE)?])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("starting the command")?;
    let relays = [
        relay(shell.stdout.take().context("no pipe")?, stdout),
        relay(shell.stderr.take().context("no pipe")?, stderr),
    ];
    let status = finish(shell)?;
    let mut bytes_sent = 0;
    for relay in relays {
        bytes_sent += relay.join().expect("relays do not panic")?;
    }
    Ok(Ended { status, bytes_sent })
}

fn run_interactive(mut setsid: Command) -> Result<Ended> {
    // QEMU announces ports in order, so the terminal is there once a later port is.
    Port::open(STDOUT_PORT)?;
    let terminal = File::options().read(true).write(true).open("/dev/hvc0");
    let terminal = terminal.context("opening the terminal")?;
    let shell = setsid
        .args(["-c", "sh"])
        .stdin(terminal.try_clone()?)
        .stdout(terminal.try_clone()?)
        .stderr(terminal)
        .spawn()
        .context("starting the shell")?;
    Ok(Ended {
        status: finish(shell)?,
        bytes_sent: 0,
    })
}

fn relay(mut pipe: impl Read + Send + 'static, mut port: Port) -> JoinHandle<io::Result<u64>> {
    thread::spawn(move || io::copy(&mut pipe, &mut port))
}

/// Reaps orphans until the shell ends, then kills the rest, which may hold its pipes open.
fn finish(shell: Child) -> Result<u8> {
    let shell = Pid::from_child(&shell);
    let status = loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == shell => break status,
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("waiting for the shell"),
        }
    };
    // The negation of init's id, -1, means every other process.
    match kill_process_group(Pid::INIT, Signal::KILL) {
        Ok(()) | Err(Errno::SRCH) => {}
        Err(error) => return Err(error).context("ending the remaining processes"),
    }
    let signalled = status.terminating_signal().map(|signal| 128 + signal);
    let code = status.exit_status().or(signalled).context("no status")?;
    Ok(code.try_into()?)
}
