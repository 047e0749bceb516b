// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the functions that read return addresses, as `__builtin_return_address` does.

use iced_x86::{Code, Decoder, DecoderOptions, OpKind, Register};
use rftrace_session::ReturnAddressUse;

/// How soon after a copy of the frame pointer a load through that copy counts.
const NEARBY_BYTES: u64 = 24;

/// Searches `code` for loads of the return address, which is at `offset` from the register `base`.
pub fn search(code: &[u8], base: Register, offset: i64) -> ReturnAddressUse {
    let mut usage = ReturnAddressUse::None;
    // The latest copy of the frame pointer, and where it was made.
    let mut copy = None;
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let to = instruction.op0_register();
        if !matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
            || to == Register::None
        {
            continue;
        }
        let is_plain_load = instruction.op1_kind() == OpKind::Memory
            && instruction.memory_index() == Register::None;
        let load = is_plain_load.then(|| {
            (
                instruction.memory_base(),
                instruction.memory_displacement64() as i64,
            )
        });
        let is_copy = |from| {
            copy.is_some_and(|(register, at)| {
                register == from && instruction.ip() - at < NEARBY_BYTES
            })
        };
        usage = usage.max(match load {
            Some(place) if place == (base, offset) => ReturnAddressUse::Own,
            Some((Register::RBP, 0)) if base == Register::RBP && to != base => {
                ReturnAddressUse::Callers
            }
            Some((from, 0 | 8)) if is_copy(from) => ReturnAddressUse::Callers,
            _ => ReturnAddressUse::None,
        });
        copy.take_if(|(register, _)| *register == to);
        if base == Register::RBP && instruction.op1_register() == base && to != Register::RSP {
            copy = Some((to, instruction.ip()));
        }
    }
    usage
}
