// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reading and writing the module's files, with errors that say what it refused and why.

use anyhow::{anyhow, bail, Context, Result};
use std::{
    fs,
    path::{Path, PathBuf},
};

pub(crate) const TRACEFS: &str = "/sys/kernel/tracing";
pub(crate) const DIRECTORY: &str = "/sys/kernel/tracing/rftrace";

pub(crate) fn path(file: &str) -> PathBuf {
    Path::new(DIRECTORY).join(file)
}

/// A file's text, without its last newline.
pub(crate) fn read(file: &str) -> Result<String> {
    let bytes = fs::read(path(file)).map_err(|error| failure(error, "read", file))?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}

/// Replaces a file's content with `value` and a newline.
pub(crate) fn write(file: &str, value: &str) -> Result<()> {
    let log_before = read("error_log")?;
    let written = fs::write(path(file), format!("{value}\n"));
    // A list takes effect at its close, which fails only in the log.
    let log = read("error_log")?;
    if let Some(reason) = refusal(&log, file).filter(|_| log != log_before) {
        bail!("{reason}");
    }
    written.map_err(|error| failure(error, "write", file))
}

/// Empties a file, as the shell's `: >` does.
pub(crate) fn truncate(file: &str) -> Result<()> {
    fs::write(path(file), "").map_err(|error| failure(error, "truncate", file))
}

pub(crate) fn failure(error: std::io::Error, verb: &str, file: &str) -> anyhow::Error {
    let advice = match error.kind() {
        std::io::ErrorKind::NotFound => {
            "; the loaded module is older than this command, so reload it"
        }
        std::io::ErrorKind::PermissionDenied => "; 'rftrace doctor' says what forbids it",
        _ => "",
    };
    anyhow!("cannot {verb} {DIRECTORY}/{file}: {error}{advice}")
}

/// Every CPU that the machine has or may get, in order.
pub(crate) fn cpus() -> Result<Vec<u16>> {
    let entries = fs::read_dir(path("per_cpu")).context("cannot list the CPUs")?;
    let names = entries.flatten().map(|entry| entry.file_name());
    let mut cpus: Vec<_> = names
        .filter_map(|name| name.to_str()?.strip_prefix("cpu")?.parse().ok())
        .collect();
    cpus.sort_unstable();
    Ok(cpus)
}

/// The number after `name:` in lines such as those of `stats`.
pub(crate) fn field(text: &str, name: &str) -> Option<u64> {
    let value = |line: &str| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .trim()
            .parse()
            .ok()
    };
    text.lines().find_map(value)
}

/// The last entry of `error_log` as a sentence, if it is about `file`.
fn refusal(log: &str, file: &str) -> Option<String> {
    let mut lines = log[log.rfind("\n[").map_or(0, |at| at + 1)..].lines();
    let (subject, reason) = lines.next()?.split_once("] ")?.1.split_once(": error: ")?;
    if file.rsplit('/').next() != Some(subject) {
        return None;
    }
    let mut detail = |label| lines.next()?.trim_start().strip_prefix(label);
    let word = detail("Command: ").unwrap_or_default();
    let nearest = detail("Nearest: ").map(|names| format!("\nThe nearest names are: {names}"));
    Some(format!(
        "{subject} refused '{word}': {reason}{}",
        nearest.unwrap_or_default()
    ))
}
