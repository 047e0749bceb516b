// SPDX-License-Identifier: MIT OR Apache-2.0

//! The patterns of `--comm`.

use crate::say;
use anyhow::{ensure, Result};
use rftrace_analysis::show::escaped;
use rftrace_format::name::matches_task_name;
use std::{fs, path::PathBuf};

/// Checks that `set_comm` will take a pattern as it is.
pub(super) fn pattern(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "it is empty");
    ensure!(
        !text.contains('\n') && text.trim() == text,
        "write ? for a line break, and for a space at either end"
    );
    Ok(text.into())
}

/// A mistyped name would otherwise look like a task that does nothing.
pub(super) fn note_absent(patterns: &[String]) {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let threads = entries("/proc".into()).flat_map(|process| entries(process.path().join("task")));
    let names: Vec<_> = threads
        .filter_map(|thread| fs::read(thread.path().join("comm")).ok())
        .collect();
    for pattern in patterns {
        let matches = |name: &Vec<u8>| matches_task_name(pattern.as_bytes(), name.trim_ascii_end());
        if !names.iter().any(matches) {
            say(format_args!(
                "note: no task is called {} yet",
                escaped(pattern)
            ));
        }
    }
}
