// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells whether a seccomp filter lets a system call through, whatever its arguments.

use crate::arch::syscall::AUDIT_ARCH;

/// A `struct sock_filter`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    operand: u32,
}

/// How many tests of arguments in a row are followed both ways.
const MAX_FORKS: u32 = 12;

/// An instruction that this does not know counts as a refusal.
pub fn allows(fetch: &impl Fn(usize) -> Option<Instruction>, number: usize) -> bool {
    run(fetch, number as u32, 0, None, MAX_FORKS).is_some()
}

/// `Some` if every way from `at` on ends in the call being made. The accumulator is `None` while it
/// holds an argument.
fn run(
    fetch: &impl Fn(usize) -> Option<Instruction>,
    number: u32,
    mut at: usize,
    mut accumulator: Option<u32>,
    forks: u32,
) -> Option<()> {
    const ALLOW: u32 = 0x7fff;
    const LOG: u32 = 0x7ffc;
    loop {
        let Instruction {
            code,
            if_true,
            if_false,
            operand,
        } = fetch(at)?;
        at += 1;
        let test = match code {
            // Load a word of `struct seccomp_data`.
            0x20 => {
                accumulator = [(0, number), (4, AUDIT_ARCH)]
                    .iter()
                    .find(|it| it.0 == operand)
                    .map(|it| it.1);
                continue;
            }
            // And.
            0x54 => {
                accumulator = accumulator.map(|it| it & operand);
                continue;
            }
            // Jump.
            0x05 => {
                at += operand as usize;
                continue;
            }
            // Return.
            0x06 => return [ALLOW, LOG].contains(&(operand >> 16)).then_some(()),
            0x15 => accumulator.map(|it| it == operand),
            0x25 => accumulator.map(|it| it > operand),
            0x35 => accumulator.map(|it| it >= operand),
            0x45 => accumulator.map(|it| it & operand != 0),
            _ => return None,
        };
        let [if_true, if_false] = [if_true, if_false].map(|skipped| at + usize::from(skipped));
        match test {
            Some(holds) => at = if holds { if_true } else { if_false },
            None => {
                let forks = forks.checked_sub(1)?;
                run(fetch, number, if_true, None, forks)?;
                return run(fetch, number, if_false, None, forks);
            }
        }
    }
}
