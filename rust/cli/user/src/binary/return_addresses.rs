// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the functions that read return addresses, as `__builtin_return_address` does.
//!
//! `.eh_frame` says where the return address is at each instruction: beside the frame pointer, or at
//! some distance from the stack pointer. The code is searched for loads from there.

use super::Elf;
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, UnwindContext, UnwindSection, X86_64};
use object::{Object, ObjectSection, SectionKind};
use rftrace_session::ReturnAddressUse;
use std::ops::Range;

const RSP: u8 = 4;
const RBP: u8 = 5;
/// How soon after a copy of the frame pointer a load through that copy counts.
const NEARBY_BYTES: usize = 24;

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
                } => search(code, RBP, 8),
                CfaRule::RegisterAndOffset {
                    register: X86_64::RSP,
                    offset,
                } => search(code, RSP, offset - 8),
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
fn search(code: &[u8], base: u8, offset: i64) -> ReturnAddressUse {
    let usage = |rest: &[u8]| match (load(rest), frame_pointer_copy(rest)) {
        (Some(found), _) if (found.base, found.offset) == (base, offset) => ReturnAddressUse::Own,
        _ if base != RBP => ReturnAddressUse::None,
        (
            Some(Load {
                to,
                base: RBP,
                offset: 0,
            }),
            _,
        ) if to != RBP => ReturnAddressUse::Callers,
        (_, Some(copy)) => {
            let mut later = (3..NEARBY_BYTES).filter_map(|skipped| load(rest.get(skipped..)?));
            match later.find(|it| it.base == copy || it.to == copy) {
                Some(Load {
                    base,
                    offset: 0 | 8,
                    ..
                }) if base == copy => ReturnAddressUse::Callers,
                _ => ReturnAddressUse::None,
            }
        }
        _ => ReturnAddressUse::None,
    };
    let starts = (0..code.len()).filter(|&at| is_wide_prefix(code[at]));
    starts
        .map(|at| usage(&code[at..]))
        .max()
        .unwrap_or(ReturnAddressUse::None)
}

/// `mov offset(%base), %to`, with 64 bits.
#[derive(Clone, Copy)]
struct Load {
    to: u8,
    base: u8,
    offset: i64,
}

/// REX.W, without an index register.
fn is_wide_prefix(byte: u8) -> bool {
    byte & 0xfa == 0x48
}

fn load(code: &[u8]) -> Option<Load> {
    let (&[prefix, 0x8b, operands], mut rest) = code
        .split_first_chunk()
        .filter(|it| is_wide_prefix(it.0[0]))?
    else {
        return None;
    };
    let (to, base) = (
        (operands >> 3 & 7) | (prefix & 4) << 1,
        (operands & 7) | (prefix & 1) << 3,
    );
    if operands & 7 == RSP {
        rest = rest.strip_prefix(&[0x24])?;
    }
    let offset = match operands >> 6 {
        0 if operands & 7 != RBP => 0,
        1 => (*rest.first()? as i8).into(),
        2 => i32::from_le_bytes(*rest.first_chunk()?).into(),
        _ => return None,
    };
    Some(Load { to, base, offset })
}

/// The register that `mov %rbp, %register` copies to, unless that is the stack pointer.
fn frame_pointer_copy(code: &[u8]) -> Option<u8> {
    let &[prefix @ (0x48 | 0x49), 0x89, operands @ 0xe8..=0xef] = code.first_chunk()? else {
        return None;
    };
    Some((operands & 7) | (prefix & 1) << 3).filter(|&it| it != RSP)
}
