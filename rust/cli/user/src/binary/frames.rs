// SPDX-License-Identifier: MIT OR Apache-2.0

//! Goes through a file's functions by its `.eh_frame`, for what the runtime must know of their frames.

use super::{frame_size, return_addresses, Elf};
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, UnwindContext, UnwindSection, X86_64};
use iced_x86::Register;
use object::{Object, ObjectSection, SectionKind};
use rftrace_session::FrameUse;
use std::ops::Range;

/// The functions that do something unusual with their frames, in order of address.
pub fn unusual(elf: &Elf) -> Vec<(Range<u64>, FrameUse)> {
    let Some(section) = elf.section_by_name(".eh_frame") else {
        return Vec::new();
    };
    let texts = Vec::from_iter(elf.sections().filter(|it| it.kind() == SectionKind::Text));
    let code = |start: u64, end: u64| {
        let mut texts = texts.iter();
        let code = texts.find_map(|it| it.data_range(start, end.checked_sub(start)?).ok()?);
        code.unwrap_or_default()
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
        let addresses = function.initial_address()..function.end_address();
        let mut usage = FrameUse::USUAL;
        let mut bytes = frame_size::allocated_by(code(addresses.start, addresses.end));
        while let Ok(Some(row)) = rows.next_row() {
            let code = code(row.start_address(), row.end_address());
            let Some((base, offset)) = return_slot(row.cfa()) else {
                continue;
            };
            usage.reads = (usage.reads).max(return_addresses::search(code, base, offset));
            // After a tail call, the callee's frames lie where this one was.
            if offset == 0 && bytes != 0 && frame_size::has_jump(code) {
                bytes = 0;
            }
        }
        usage = usage.with_bytes(bytes);
        found.extend((usage != FrameUse::USUAL).then_some((addresses, usage)));
    }
    found.sort_by_key(|(code, _)| code.start);
    found
}

/// Where the return address is: at some offset from the frame pointer or the stack pointer.
fn return_slot(rule: &CfaRule<usize>) -> Option<(Register, i64)> {
    match *rule {
        CfaRule::RegisterAndOffset {
            register: X86_64::RBP,
            offset: 16,
        } => Some((Register::RBP, 8)),
        CfaRule::RegisterAndOffset {
            register: X86_64::RSP,
            offset,
        } => Some((Register::RSP, offset - 8)),
        _ => None,
    }
}
