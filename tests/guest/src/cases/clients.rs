// SPDX-License-Identifier: MIT OR Apache-2.0

//! ftrace's real clients, from `scripts/clients`, with rftrace's directory mounted over tracefs.

mod perf;
mod trace_cmd;

use crate::suite::Test;
use crate::support::*;
use std::process::Command;

pub fn tests() -> Vec<Test> {
    [perf::tests(), trace_cmd::tests()].concat()
}

/// Runs `clients/` and a line of shell, which must succeed. Returns its output and its messages.
fn client_with_messages(line: &str) -> Result<(String, String)> {
    let output = Command::new("selftests/over-tracefs")
        .args(["sh", "-c", &format!("exec clients/{line}")])
        .output()?;
    let (text, messages) = (
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    );
    ensure!(
        output.status.success(),
        "{line}: {}\n{text}{messages}",
        output.status
    );
    Ok((text, messages))
}

/// Like [`client_with_messages`], for a command that must have nothing to complain of.
fn client(line: &str) -> Result<String> {
    let (text, messages) = client_with_messages(line)?;
    assert_eq!(messages, "", "{line}");
    Ok(text)
}

/// A line of shell that runs one of the workload's commands.
fn workload(command: &str) -> String {
    format!("sh -c 'echo {command} >/dev/workload'")
}

fn instances() -> Result<Vec<String>> {
    let entries = std::fs::read_dir(RFTRACE.path("instances"))?;
    entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
        .collect()
}
