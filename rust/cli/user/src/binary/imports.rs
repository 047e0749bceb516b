// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the library functions that a file calls, and how it reaches each.

use super::Elf;
use object::{
    elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, STT_FUNC, STT_GNU_IFUNC},
    read::elf::{Rela, SectionHeader},
    LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolIndex,
};
use std::collections::BTreeMap;

/// The prefixes of what the compiler and the start files call on their own, or of what goes by its
/// return address.
const UNTRACED: [&str; 17] = [
    "mcount",
    "_mcount",
    "__fentry__",
    "__cyg_profile_",
    "__monstartup",
    "_mcleanup",
    "__gmon_start__",
    "__libc_start_main",
    "__cxa_finalize",
    "__tls_get_addr",
    "_ITM_",
    "rftrace_",
    "__asan_",
    "__tsan_",
    "__msan_",
    "__ubsan_",
    "__sanitizer_",
];

pub struct Import {
    pub symbol: &'static [u8],
    /// The address of its slot in the global offset table.
    pub slot: u64,
    /// The address of the slot's relocation, if the loader may fill the slot only at the first call.
    pub relocation: Option<u64>,
    /// Set if the code also takes the function's address from the slot: the addresses of the
    /// displacements by which it calls through that.
    pub calls: Option<Vec<u64>>,
}

#[derive(Default)]
struct Uses {
    calls: Vec<u64>,
    is_read: bool,
}

pub fn find(elf: &Elf) -> Vec<Import> {
    let mut imports = slots(elf);
    // Without `-fno-plt`, few slots are of this kind.
    let shared = imports.iter().filter(|it| it.relocation.is_none());
    let mut uses = BTreeMap::from_iter(shared.map(|it| (it.slot, Uses::default())));
    for section in elf.sections().filter(|it| it.kind() == SectionKind::Text) {
        find_uses(
            section.data().unwrap_or_default(),
            section.address(),
            &mut uses,
        );
    }
    for import in &mut imports {
        import.calls = uses
            .remove(&import.slot)
            .filter(|it| it.is_read)
            .map(|it| it.calls);
    }
    imports
}

fn slots(elf: &Elf) -> Vec<Import> {
    let tables = elf.sections().filter_map(|section| {
        let (relocations, symbols) = section
            .elf_section_header()
            .rela(LittleEndian, elf.data())
            .ok()??;
        let addresses =
            (section.address()..).step_by(size_of::<object::elf::Rela64<LittleEndian>>());
        (symbols == elf.elf_dynamic_symbol_table().section()).then_some(addresses.zip(relocations))
    });
    let import = |(address, relocation): (u64, &object::elf::Rela64<LittleEndian>)| {
        let table = elf.dynamic_symbol_table()?;
        let index = SymbolIndex(relocation.r_sym(LittleEndian, false) as usize);
        let symbol = object::ObjectSymbolTable::symbol_by_index(&table, index)
            .ok()
            .filter(|it| it.is_undefined())?;
        let is_function = [STT_FUNC, STT_GNU_IFUNC].contains(&symbol.elf_symbol().st_type());
        let name = symbol.name_bytes().ok()?;
        let is_wanted = !UNTRACED.iter().any(|it| name.starts_with(it.as_bytes()));
        is_wanted.then_some(Import {
            symbol: name,
            slot: relocation.r_offset(LittleEndian),
            relocation: match relocation.r_type(LittleEndian, false) {
                R_X86_64_JUMP_SLOT => Some(address),
                R_X86_64_GLOB_DAT if is_function => None,
                _ => return None,
            },
            calls: None,
        })
    };
    tables.flatten().filter_map(import).collect()
}

/// Looks at every byte, since a displacement that names a slot is next to never there by chance.
fn find_uses(code: &[u8], start: u64, uses: &mut BTreeMap<u64, Uses>) {
    let Some((&first, &last)) = uses.keys().next().zip(uses.keys().next_back()) else {
        return;
    };
    for (bytes, address) in code.windows(6).zip(start..) {
        let &[opcode, operand, a, b, c, d] = bytes else {
            continue;
        };
        let target = (address + 6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        let is_relative_to_rip = operand & 0xc7 == 0x05;
        if let Some(uses) = (is_relative_to_rip && (first..=last).contains(&target))
            .then(|| uses.get_mut(&target))
            .flatten()
        {
            match [opcode, operand] {
                // call *slot(%rip), jmp *slot(%rip)
                [0xff, 0x15 | 0x25] => uses.calls.push(address + 2),
                _ => uses.is_read = true,
            }
        }
    }
}
