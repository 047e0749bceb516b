// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Binary`]: a program's or a library's names, lines and types, from its ELF symbols and its DWARF.

mod debug_files;
mod frame_size;
mod frames;
pub mod imports;
mod return_addresses;

use crate::demangle::demangle;
use imports::Import;
use object::{
    elf::{PF_X, STT_GNU_IFUNC},
    read::elf::ProgramHeader,
    LittleEndian, Object, ObjectSegment, ObjectSymbol, SymbolKind,
};
use rftrace_debuginfo::{
    build_id,
    prototype::{Convention, Prototype},
    Content, ProgramInfo,
};
use rftrace_file::Source;
use rftrace_session::FrameUse;
use std::{
    cell::OnceCell,
    ops::Range,
    path::{Path, PathBuf},
};

const PLT_ENTRY_BYTES: u64 = 16;
const PG_HOOKS: [&[u8]; 3] = [b"mcount", b"_mcount", b"__fentry__"];
const ENTRY_HOOK: &[u8] = b"__cyg_profile_func_enter";

type Elf = rftrace_debuginfo::Elf<'static>;

pub struct Function {
    pub addresses: Range<u64>,
    pub mangled: &'static [u8],
    /// Whether it is a library's, and `addresses` those of its slot.
    pub is_import: bool,
    name: OnceCell<String>,
}

impl Function {
    fn new(addresses: Range<u64>, mangled: &'static [u8], is_import: bool) -> Self {
        Self {
            addresses,
            mangled,
            is_import,
            name: OnceCell::new(),
        }
    }

    pub fn name(&self) -> &str {
        self.name.get_or_init(|| demangle(self.mangled))
    }
}

/// What to read of a file.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// Whether it is its process's executable.
    pub is_program: bool,
    pub imports: bool,
    pub values: bool,
    /// Where to look for separate debug files.
    pub debug_dirs: &'a [PathBuf],
}

pub struct Binary {
    elf: Elf,
    /// In order of address.
    pub functions: Vec<Function>,
    /// Those whose calls can be traced.
    pub imports: Vec<Import>,
    /// In order of address.
    pub unusual_frames: Vec<(Range<u64>, FrameUse)>,
    info: Option<Box<dyn Fn() -> Option<ProgramInfo>>>,
    parsed_info: OnceCell<Option<ProgramInfo>>,
}

impl Binary {
    /// Of a library without hooks, which only has callers, it reads the symbols alone.
    pub fn parse(content: Content, path: &Path, wanted: Wanted) -> Option<Self> {
        let elf = debug_files::parse(content)?;
        let (has_pg_hooks, has_entry_hook) = (uses(&elf, &PG_HOOKS), uses(&elf, &[ENTRY_HOOK]));
        let is_traced = wanted.is_program || has_pg_hooks || has_entry_hook;
        let needs_debug_file = is_traced && elf.section_by_name(".debug_line").is_none();
        let separate =
            needs_debug_file.then(|| debug_files::separate(&elf, path, wanted.debug_dirs));
        let separate = separate.flatten();
        let imports = if is_traced && wanted.imports {
            imports::find(&elf)
        } else {
            Vec::new()
        };
        let mut functions = functions([&elf].into_iter().chain(separate.as_ref().map(|it| &it.1)));
        functions.extend(
            imports
                .iter()
                .map(|it| Function::new(it.slot..it.slot + 8, it.symbol, true)),
        );
        functions.sort_by_key(|it| it.addresses.start);

        let (path, debug) = separate.unwrap_or((path.into(), Elf::parse(elf.data()).ok()?));
        let (folders, values) = (wanted.debug_dirs.to_vec(), wanted.values);
        let info = move || {
            ProgramInfo::new(
                &debug,
                debug_files::shared(&debug, &path, &folders).as_ref(),
                values,
            )
            .ok()
        };
        Some(Self {
            unusual_frames: if has_pg_hooks {
                frames::unusual(&elf)
            } else {
                Vec::new()
            },
            elf,
            functions,
            imports,
            info: is_traced.then(|| Box::new(info) as _),
            parsed_info: OnceCell::new(),
        })
    }

    /// Whether it is the program, or has hooks.
    pub fn is_traced(&self) -> bool {
        self.info.is_some()
    }

    pub fn build_id(&self) -> String {
        build_id(&self.elf)
    }

    /// What to add to the file offset of its code to get that code's address.
    pub fn text_shift(&self) -> u64 {
        let mut segments = self.elf.segments();
        let text = segments.find(|it| it.elf_program_header().p_flags(LittleEndian) & PF_X != 0);
        text.map_or(0, |it| it.address().wrapping_sub(it.file_range().0))
    }

    /// The link-time address of the byte at an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        self.elf.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let within = offset.checked_sub(start).filter(|&within| within < size)?;
            segment.address().checked_add(within)
        })
    }

    pub fn offset(&self, address: u64) -> Option<u64> {
        self.elf.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let within = address.checked_sub(segment.address());
            start.checked_add(within.filter(|&within| within < size)?)
        })
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let after = (self.functions).partition_point(|it| it.addresses.start <= address);
        let function = &self.functions[after.checked_sub(1)?];
        function.addresses.contains(&address).then_some(function)
    }

    pub fn frame_use(&self, address: u64) -> FrameUse {
        let after = (self.unusual_frames).partition_point(|(code, _)| code.start <= address);
        let function = self.unusual_frames[..after]
            .last()
            .filter(|(code, _)| code.contains(&address));
        function.map_or(FrameUse::USUAL, |it| it.1)
    }

    fn info(&self) -> Option<&ProgramInfo> {
        self.parsed_info
            .get_or_init(|| self.info.as_ref()?())
            .as_ref()
    }

    pub fn source(&self, address: u64) -> Option<Source> {
        self.info()?.source(address)
    }

    /// Empty for a library's function.
    pub fn code(&self, function: &Function) -> &'static [u8] {
        let Range { start, end } = function.addresses;
        let mut segments = self.elf.segments().filter(|_| !function.is_import);
        segments
            .find_map(|it| it.data_range(start, end - start).ok()?)
            .unwrap_or_default()
    }

    pub fn prototype(&self, function: &Function) -> Option<Prototype> {
        if function.is_import {
            return self.info()?.declaration(function.mangled);
        }
        let mut prototype = self.info()?.prototype(function.addresses.start)?;
        // The compiler may have changed what such a copy takes and returns.
        let suffixes = function.mangled.split(|&byte| byte == b'.').skip(1);
        let clones: [&[u8]; 5] = [b"isra", b"constprop", b"part", b"specialized", b"argprom"];
        if suffixes.into_iter().any(|it| clones.contains(&it)) {
            prototype.convention = Convention::Custom;
        }
        Some(prototype)
    }
}

/// Whether the file imports one of `hooks`, or is a static program that has it.
fn uses(elf: &Elf, hooks: &[&[u8]]) -> bool {
    let is_hook = |symbol: &object::read::elf::ElfSymbol64<LittleEndian>| {
        symbol.name_bytes().is_ok_and(|it| hooks.contains(&it))
    };
    let is_static = !elf
        .dynamic_symbols()
        .any(|it| it.is_undefined() && it.is_global());
    elf.dynamic_symbols()
        .any(|it| it.is_undefined() && is_hook(&it))
        || (is_static && elf.symbols().next().is_none())
        || elf.symbols().any(|it| is_hook(&it))
}

fn functions<'a>(files: impl Iterator<Item = &'a Elf>) -> Vec<Function> {
    let symbols = files.flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
    let mut ranked: Vec<_> = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
        .filter_map(|symbol| {
            // A program without PIE knows a library's function by its own PLT entry.
            let size = if symbol.is_undefined() {
                PLT_ENTRY_BYTES
            } else {
                symbol.size()
            };
            let start = symbol.address();
            let mangled = symbol.name_bytes().ok()?.split(|&it| it == b'@').next()?;
            let addresses = start..start.checked_add(size)?;
            // Of several names for one function, this prefers the one that people call it by.
            let underscores = mangled.iter().take_while(|&&byte| byte == b'_').count();
            let is_resolver = symbol.elf_symbol().st_type() == STT_GNU_IFUNC;
            let rank = (start, is_resolver, symbol.is_local(), underscores, mangled);
            (start != 0 && size != 0).then_some((rank, Function::new(addresses, mangled, false)))
        })
        .collect();
    ranked.sort_unstable_by_key(|&(rank, _)| rank);
    ranked.dedup_by_key(|(_, function)| function.addresses.start);
    ranked.into_iter().map(|(_, function)| function).collect()
}
