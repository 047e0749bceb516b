// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text of `tracing_cpumask`: hexadecimal, in groups of 32 CPUs with commas between.

use crate::{config::input::InputError, read::text::Output};
use core::fmt::Write;

const MALFORMED: InputError =
    InputError::Invalid("not a hexadecimal mask, such as 3 or ff,00000001");

/// A mask that has been checked.
#[derive(Clone, Copy, Debug)]
pub struct CpuMask<'a>(&'a [u8]);

impl<'a> CpuMask<'a> {
    /// Parses a mask of CPUs below `limit`.
    pub fn parse(text: &'a [u8], limit: u32) -> Result<Self, InputError> {
        let mask = Self(text.strip_prefix(b"0x").unwrap_or(text));
        for (group, index) in mask.groups().zip(0_u32..) {
            let width = u32::BITS.saturating_sub(group.ok_or(MALFORMED)?.leading_zeros());
            if width > limit.saturating_sub(index.saturating_mul(32)) {
                return Err(InputError::Invalid(
                    "it names a CPU that this machine cannot have",
                ));
            }
        }
        Ok(mask)
    }

    /// Whether the mask has this CPU.
    pub fn contains(&self, cpu: u32) -> bool {
        let group = self.groups().nth(cpu as usize / 32).flatten();
        group.is_some_and(|group| (group >> (cpu % 32)) & 1 == 1)
    }

    /// From the lowest CPUs up. As in the kernel, commas are optional between full groups.
    fn groups(&self) -> impl Iterator<Item = Option<u32>> + 'a {
        self.0.rsplit(|&byte| byte == b',').flat_map(|digits| {
            let missing = digits.is_empty().then_some(None);
            missing.into_iter().chain(digits.rchunks(8).map(|digits| {
                let add = |sum: u32, &digit| Some((sum << 4) | char::from(digit).to_digit(16)?);
                digits.iter().try_fold(0, add)
            }))
        })
    }
}

/// Prints the mask of the CPUs below `limit` that `contains` accepts.
pub fn print(out: &mut Output<'_>, limit: u32, contains: impl Fn(u32) -> bool) {
    for first in (0..limit).step_by(32).rev() {
        let cpus = first..limit.min(first.saturating_add(32));
        let width = cpus.len().div_ceil(4);
        let group = cpus
            .rev()
            .fold(0, |group, cpu| (group << 1) | u32::from(contains(cpu)));
        let end = if first == 0 { '\n' } else { ',' };
        // An `Output` never fails.
        let _ = write!(out, "{group:0width$x}{end}");
    }
}
