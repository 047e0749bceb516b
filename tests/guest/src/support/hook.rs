// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whether calls reach rftrace through its own trampoline or through ftrace's.

use super::{Context, Result, FTRACE, RFTRACE};

/// Whether a place, as in `name+0x10/0x80 [rftrace]`, lies in the trampoline's assembly.
pub fn is_in_trampoline(place: &str) -> bool {
    let name = place.split('+').next().unwrap_or(place);
    let name = name.trim_end_matches("_unaccounted");
    ["rftrace_trampoline_function", "rftrace_trampoline_graph"].contains(&name)
}

/// Whether a site that rftrace has to itself calls the trampoline.
pub fn is_trampoline() -> bool {
    RFTRACE
        .read("hook")
        .is_ok_and(|it| !it.contains(": ftrace"))
}

/// Checks with the kernel that these functions, which have no other user, call this boot's hook.
#[track_caller]
pub fn assert_hooked(functions: &[&str]) -> Result<()> {
    let sites = FTRACE.lines("enabled_functions")?;
    for function in functions {
        let is_its = |row: &&String| row.split(' ').next() == Some(function);
        let row = sites.iter().find(is_its);
        let row = row.with_context(|| format!("{function} is not among {sites:#?}"))?;
        let has_trampoline = row.split("tramp: ").nth(1).is_some_and(is_in_trampoline);
        assert_eq!(has_trampoline, is_trampoline(), "{row}");
    }
    Ok(())
}
