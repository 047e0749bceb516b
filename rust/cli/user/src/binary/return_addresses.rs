// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the functions that read return addresses, as `__builtin_return_address` does.
//!
//! `.eh_frame` says where the return address is at each instruction: beside the frame pointer, or at
//! some distance from the stack pointer. The code is searched for loads from there.

use super::Elf;
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, UnwindContext, UnwindSection, X86_64};
use iced_x86::{Code, Decoder, DecoderOptions, OpKind, Register};
use object::{Object, ObjectSection, SectionKind};
use rftrace_session::ReturnAddressUse;
use std::ops::Range;

/// How soon after a copy of the frame pointer a load through that copy counts.
const NEARBY_BYTES: u64 = 24;

/// In order of address.
pub fn readers(elf: &Elf) -> Vec<(Range<u64>, ReturnAddressUse)> {
    let Some(section) = elf.section_by_name(".eh_frame") else {
        return Vec::new();
    };
    let texts = Vec::from_iter(elf.sections().filter(|it| it.kind() == SectionKind::Text));
    let code = |start: u64, end: u64| {
        texts
            .iter()
            .find_map(|it| it.data_range(start, end.checked_sub(start)?).ok()?)
    };
    let frames = EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut context, mut found) =
        (frames.entries(&bases), UnwindContext::new(), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(entry) = entry else {
            continue;
        };
        let Ok(function) = entry.parse(EhFrame::cie_from_offset) else {
            continue;
        };
        let Ok(mut rows) = function.rows(&frames, &bases, &mut context) else {
            continue;
        };
        let mut usage = ReturnAddressUse::None;
        while let Ok(Some(row)) = rows.next_row() {
            let code = code(row.start_address(), row.end_address()).unwrap_or_default();
            usage = usage.max(match *row.cfa() {
                CfaRule::RegisterAndOffset {
                    register: X86_64::RBP,
                    offset: 16,
                } => search(code, Register::RBP, 8),
                CfaRule::RegisterAndOffset {
                    register: X86_64::RSP,
                    offset,
                } => search(code, Register::RSP, offset - 8),
                _ => ReturnAddressUse::None,
            });
        }
        found.extend(
            (usage != ReturnAddressUse::None)
                .then(|| (function.initial_address()..function.end_address(), usage)),
        );
    }
    found.sort_by_key(|(code, _)| code.start);
    found
}

/// The return address is at `offset` from the register `base`.
fn search(code: &[u8], base: Register, offset: i64) -> ReturnAddressUse {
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
