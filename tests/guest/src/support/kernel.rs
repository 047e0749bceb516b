// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's kernel, as `tests/matrix` describes it.

use crate::selection;
use anyhow::{Context, Result};
use rftrace_testkit::matrix::Hook;
use std::fs;
use std::sync::LazyLock;

/// The kernel argument `guest_tests=KERNEL,BOOT,HOOK`. Its absence also keeps the tests, which suspend
/// and lock down the machine, away from any that was not booted for them.
pub const MARKER: &str = "guest_tests=";

/// What `tests/run` has started.
pub struct Guest {
    pub kernel: String,
    pub boot: String,
    pub hook: Hook,
}

impl Guest {
    pub fn running() -> Result<Self> {
        let command_line = fs::read_to_string("/proc/cmdline")?;
        let fields = command_line
            .split_whitespace()
            .find_map(|word| {
                Vec::from_iter(word.strip_prefix(MARKER)?.split(','))
                    .try_into()
                    .ok()
            })
            .context("these tests run only in a guest that tests/run has started")?;
        let [kernel, boot, hook]: [&str; 3] = fields;
        Ok(Self {
            hook: hook.parse()?,
            kernel: kernel.into(),
            boot: boot.into(),
        })
    }
}

static GUEST: LazyLock<Guest> = LazyLock::new(|| Guest::running().expect("main has read it"));

pub fn name() -> &'static str {
    &GUEST.kernel
}

/// What every load of rftrace in this boot is given.
pub fn hook() -> Hook {
    GUEST.hook
}

/// Whether the kernel has this name or label in `tests/matrix`, such as `6.12`.
pub fn is(label: &str) -> bool {
    let matrix = selection::matrix(name(), hook()).expect("main has read it");
    matrix.kernel_is(label).expect("asking about the kernel")
}

/// The digit among a line's flags for `preempt_disable` sections, and for what else adds to their
/// count. A kernel that cannot be preempted counts only the latter.
pub fn preempt_depth(sections: u32, others: u32) -> char {
    match others + if is("non-preemptible") { 0 } else { sections } {
        0 => '.',
        depth => char::from_digit(depth, 16).expect("a depth has one digit"),
    }
}

/// The address of a function, of the kernel or of a module.
pub fn address_of(function: &str) -> Result<u64> {
    let symbols = fs::read_to_string("/proc/kallsyms")?;
    let address = symbols.lines().find_map(|line| {
        let (address, rest) = line.split_once(' ')?;
        (rest.get(2..)?.split('\t').next()? == function).then_some(address)
    });
    let address = address.with_context(|| format!("the kernel has no {function}"))?;
    Ok(u64::from_str_radix(address, 16)?)
}
