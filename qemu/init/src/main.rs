// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's first process: prepares the system, runs one command, reports and stops the machine.

mod port;
mod shell;
mod system;

use anyhow::{Context, Result};
use port::Port;
use rftrace_init::{Verdict, OUT_DIR, OUT_PORT, VERDICT_PORT};
use rustix::system::{reboot, RebootCommand};
use std::io::{BufWriter, Write};
use std::path::Path;

fn main() -> Result<()> {
    // Anywhere else this program would kill every process and restart the machine.
    anyhow::ensure!(std::process::id() == 1, "only a guest's kernel starts this");
    if let Err(error) = serve() {
        // Goes to the console, which the launcher shows when no verdict arrives.
        eprintln!("init: {error:#}");
        rustix::termios::tcdrain(std::io::stderr())?;
    }
    // QEMU exits instead of restarting.
    Ok(reboot(RebootCommand::Restart)?)
}

fn serve() -> Result<()> {
    system::prepare()?;
    let ended = shell::run()?;
    let archive_bytes = send_out_dir().context("sending /data/out")?;
    let verdict = Verdict {
        status: ended.status,
        taint: system::taint()?,
        bytes_sent: ended.bytes_sent + archive_bytes,
    };
    let mut port = Port::open(VERDICT_PORT)?;
    port.write_all(format!("{verdict}\n").as_bytes())?;
    port.await_answer()
}

fn send_out_dir() -> Result<u64> {
    let mut port = Port::open(OUT_PORT)?;
    let mut archive = tar::Builder::new(BufWriter::new(&mut port));
    archive.follow_symlinks(false);
    if Path::new(OUT_DIR).is_dir() {
        archive.append_dir_all(".", OUT_DIR)?;
    }
    archive.into_inner()?.flush()?;
    Ok(port.bytes_sent())
}
