// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace list`.

use anyhow::{ensure, Context, Result};
use rftrace_core::glob;
use std::{
    fs,
    io::{self, BufWriter, ErrorKind, Write},
};

const FUNCTIONS: &str = "/sys/kernel/tracing/rftrace/available_filter_functions";

pub(crate) fn run(pattern: &str) -> Result<()> {
    let functions = fs::read_to_string(FUNCTIONS).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::NotFound => "; load the module first: insmod rftrace.ko tracer=nop",
            ErrorKind::PermissionDenied => "; try as root",
            _ => "",
        };
        anyhow::anyhow!("cannot read {FUNCTIONS}: {error}{advice}")
    })?;
    let mut matches = matching(&functions, pattern).peekable();
    ensure!(
        matches.peek().is_some(),
        "no traceable function matches {pattern:?}"
    );

    let mut out = BufWriter::new(io::stdout().lock());
    let written = matches.try_for_each(|line| writeln!(out, "{line}"));
    written
        .and_then(|()| out.flush())
        .context("cannot write the list")
}

/// The lines, each `NAME` or `NAME [MODULE]`, whose name matches.
fn matching<'a>(functions: &'a str, pattern: &'a str) -> impl Iterator<Item = &'a str> {
    functions.lines().filter(|line| {
        let name = line.split_once(' ').map_or(*line, |(name, _)| name);
        glob::matches(pattern.as_bytes(), name.as_bytes())
    })
}

#[test]
fn the_module_is_shown_but_not_matched() {
    let found: Vec<_> = matching("vfs_read\nread_super [ext4]\nx [read]\n", "*read*").collect();
    assert_eq!(found, ["vfs_read", "read_super [ext4]"]);
}
