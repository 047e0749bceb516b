// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Matching a user's name or glob against a function's name or a task's. The module, the recorder of programs
//! and the readers share this rule.

use crate::glob;

/// What stands before `sys_NAME` in the entry point for 64-bit programs, on each architecture.
pub const ENTRY_PREFIXES: [&str; 2] = ["__x64_", "__arm64_"];

/// The prefixes of all system calls' entry points. On x86-64, those without arguments have the last.
pub const SYSCALL_PREFIXES: [&str; 7] = [
    "__x64_sys_",
    "__x64_compat_sys_",
    "__ia32_sys_",
    "__ia32_compat_sys_",
    "__arm64_sys_",
    "__arm64_compat_sys_",
    "__do_sys_",
];

/// How a pattern fits a function's name, the closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The pattern matches the whole name.
    Whole,
    /// The pattern leaves out a C++ function's parameters, or the suffix of a compiler's clone.
    Stem,
    /// The pattern is `sys_NAME`, and the function is that system call's entry point.
    Syscall,
}

/// How `pattern` fits `name`, if it does.
pub fn fit(pattern: &[u8], name: &[u8]) -> Option<Fit> {
    // A C++ operator's name can look like a glob.
    let is_match = |form: &[u8]| form == pattern || glob::matches(pattern, form);
    let ends = name.iter().enumerate();
    let mut stems = ends.filter(|(_, byte)| b"(.".contains(byte));
    if is_match(name) {
        Some(Fit::Whole)
    } else if stems.any(|(end, _)| name.get(..end).is_some_and(is_match)) {
        Some(Fit::Stem)
    } else {
        let is_prefix = |start: &[u8]| ENTRY_PREFIXES.iter().any(|it| it.as_bytes() == start);
        let is_entry = is_syscall(pattern) && name.strip_suffix(pattern).is_some_and(is_prefix);
        is_entry.then_some(Fit::Syscall)
    }
}

/// Whether `pattern` fits `name` in any way.
pub fn matches(pattern: &str, name: &str) -> bool {
    fit(pattern.as_bytes(), name.as_bytes()).is_some()
}

/// The name with one of [`ENTRY_PREFIXES`] that `pattern` fits as a [`Fit::Syscall`], made in `buffer`.
pub fn syscall_entry<'a>(prefix: &str, pattern: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let entry = buffer.get_mut(..prefix.len().checked_add(pattern.len())?)?;
    for (slot, &byte) in entry
        .iter_mut()
        .zip(prefix.as_bytes().iter().chain(pattern))
    {
        *slot = byte;
    }
    is_syscall(pattern).then_some(entry)
}

/// Whether the function with this name has one of [`SYSCALL_PREFIXES`].
pub fn is_syscall_entry(name: &[u8]) -> bool {
    let mut prefixes = SYSCALL_PREFIXES.iter();
    prefixes.any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// How many bytes of a task's name the kernel keeps.
const TASK_NAME_BYTES: usize = 15;

/// Whether one of `patterns`, which are globs on a line each, matches a task's name. A pattern may
/// go on where the kernel has cut the name, if it has no wildcard before that.
#[inline]
pub fn matches_task_name(mut patterns: &[u8], name: &[u8]) -> bool {
    while !patterns.is_empty() {
        let end = (0..patterns.len()).find(|&index| patterns.get(index) == Some(&b'\n'));
        let (pattern, rest) = end
            .and_then(|end| patterns.split_at_checked(end))
            .unwrap_or((patterns, &[]));
        let kept = pattern.get(..TASK_NAME_BYTES);
        let is_literal = |kept: &&[u8]| !glob::is_pattern(kept);
        if glob::matches(kept.filter(is_literal).unwrap_or(pattern), name) {
            return true;
        }
        patterns = rest.get(1..).unwrap_or_default();
    }
    false
}

fn is_syscall(pattern: &[u8]) -> bool {
    pattern.starts_with(b"sys_")
}

#[test]
fn a_pattern_may_leave_out_parameters_suffixes_and_the_prefix_of_a_system_call() {
    use Fit::*;
    for (pattern, name, expected) in [
        (
            "shape::area(int) const",
            "shape::area(int) const",
            Some(Whole),
        ),
        ("vfs_*", "vfs_read.cold", Some(Whole)),
        ("parse", "parse.constprop.0", Some(Stem)),
        ("shape::area", "shape::area(int) const", Some(Stem)),
        ("row::operator[]", "row::operator[](long)", Some(Stem)),
        ("*::area", "(anonymous namespace)::area()", Some(Stem)),
        ("sys_read", "__x64_sys_read", Some(Syscall)),
        ("sys_read", "__arm64_sys_read", Some(Syscall)),
        ("sys_read", "__arm64_compat_sys_read", None),
        ("sys_read", "__x64_sys_readv", None),
        ("parse", "parse_line", None),
        ("area", "shape::area(int)", None),
    ] {
        let found = fit(pattern.as_bytes(), name.as_bytes());
        assert_eq!(found, expected, "{pattern} {name}");
    }
}

#[test]
fn a_pattern_may_be_longer_than_the_kernel_lets_a_task_name_be() {
    for (patterns, name, expected) in [
        ("cat", "cat", true),
        ("cat", "catman", false),
        ("sh\nkworker/*", "kworker/0:1", true),
        ("Web Content\nsh", "Web Content", true),
        ("systemd-journald", "systemd-journal", true),
        ("systemd-journald*", "systemd-journal", true),
        ("systemd-journald", "systemd-journa", false),
        ("[a-z][a-z][a-z][a-z]", "bash", true),
        ("", "cat", false),
    ] {
        let found = matches_task_name(patterns.as_bytes(), name.as_bytes());
        assert_eq!(found, expected, "{patterns} {name}");
    }
}
