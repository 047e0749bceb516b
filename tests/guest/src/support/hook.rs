// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whether calls reach rftrace through its own trampoline or through ftrace's.

use super::{kernel, Context, Result, FTRACE};
use rftrace_testkit::matrix::Hook;

/// Whether, in this boot, a tracer that has no rival gets the trampoline.
pub fn is_trampoline() -> bool {
    kernel::is("x86-64") && kernel::hook() == Hook::Auto
}

/// Whether a place, as in `name+0x10/0x80 [rftrace]`, lies in the trampoline's assembly.
pub fn is_in_trampoline(place: &str) -> bool {
    let name = place.split('+').next().unwrap_or(place);
    let name = name.trim_end_matches("_unaccounted");
    ["rftrace_trampoline_function", "rftrace_trampoline_graph"].contains(&name)
}

/// Whether the kernel says that a traced function's site calls the trampoline.
pub fn calls_trampoline(function: &str) -> Result<bool> {
    let sites = FTRACE.lines("enabled_functions")?;
    let row = sites
        .iter()
        .find(|row| row.split(' ').next() == Some(function));
    let row = row.with_context(|| format!("{function} is not among {sites:#?}"))?;
    Ok(row.split("tramp: ").nth(1).is_some_and(is_in_trampoline))
}

/// Checks that these functions, which have no other user, call this boot's hook.
#[track_caller]
pub fn assert_hooked(functions: &[&str]) -> Result<()> {
    for function in functions {
        assert_eq!(calls_trampoline(function)?, is_trampoline(), "{function}");
    }
    Ok(())
}
