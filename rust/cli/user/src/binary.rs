// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Binary`]: a program's or a library's names and lines, from its ELF symbols and its DWARF.

use addr2line::{
    gimli::{self, EndianSlice, LittleEndian},
    Context,
};
use cpp_demangle::DemangleOptions;
use object::{
    read::elf::ElfFile64, CompressionFormat, Object, ObjectSection, ObjectSegment, ObjectSymbol,
    SymbolKind,
};
use rftrace_file::Source;
use std::{
    cell::OnceCell,
    ffi::OsStr,
    fs,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";
const MAX_SECTION_BYTES: usize = 1 << 32;
const PLT_ENTRY_BYTES: u64 = 16;

type Elf = ElfFile64<'static, object::LittleEndian>;

pub struct Function {
    pub addresses: Range<u64>,
    pub mangled: &'static [u8],
}

impl Function {
    pub fn name(&self) -> String {
        demangle(&String::from_utf8_lossy(self.mangled))
    }
}

/// The file's bytes are kept until the recorder exits: the program may replace the file itself.
pub struct Binary {
    elf: Elf,
    debug: Option<Elf>,
    /// In order of address.
    pub functions: Vec<Function>,
    lines: OnceCell<Option<Context<EndianSlice<'static, LittleEndian>>>>,
}

impl Binary {
    /// `path` is where separate debug files are looked for.
    pub fn parse(bytes: Vec<u8>, path: &Path, debug_dirs: &[PathBuf]) -> Option<Self> {
        let elf = Elf::parse(&*bytes.leak()).ok()?;
        let has_lines = elf.section_by_name(".debug_line").is_some();
        let debug = (!has_lines).then(|| find_debug_file(&elf, path, debug_dirs));
        let debug = debug.flatten();
        Some(Self {
            functions: functions([&elf].into_iter().chain(&debug)),
            elf,
            debug,
            lines: OnceCell::new(),
        })
    }

    pub fn build_id(&self) -> String {
        build_id(&self.elf).unwrap_or_default()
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

    pub fn source(&self, address: u64) -> Option<Source> {
        let lines = self.lines.get_or_init(|| {
            let elf = self.debug.as_ref().unwrap_or(&self.elf);
            let load = |id: gimli::SectionId| {
                let bytes = section(elf, id.name()).unwrap_or_default();
                Ok::<_, ()>(EndianSlice::new(bytes, LittleEndian))
            };
            Context::from_dwarf(gimli::Dwarf::load(load).ok()?).ok()
        });
        let location = lines.as_ref()?.find_location(address).ok()??;
        Some(Source {
            file: location.file?.into(),
            line: location.line.unwrap_or(0),
        })
    }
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
            let rank = (start, symbol.is_local(), underscores, mangled);
            (start != 0 && size != 0).then_some((rank, Function { addresses, mangled }))
        })
        .collect();
    ranked.sort_unstable_by_key(|&(rank, _)| rank);
    ranked.dedup_by_key(|(_, function)| function.addresses.start);
    ranked.into_iter().map(|(_, function)| function).collect()
}

fn section(elf: &Elf, name: &str) -> Option<&'static [u8]> {
    let packed = elf.section_by_name(name)?.compressed_data().ok()?;
    let size = Some(packed.uncompressed_size as usize).filter(|&it| it <= MAX_SECTION_BYTES)?;
    let bytes = match packed.format {
        CompressionFormat::None => return Some(packed.data),
        CompressionFormat::Zlib => {
            miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed.data, size).ok()?
        }
        CompressionFormat::Zstandard => zstd::bulk::decompress(packed.data, size).ok()?,
        _ => return None,
    };
    Some(bytes.leak())
}

fn build_id(elf: &Elf) -> Option<String> {
    let bytes = elf.build_id().ok()??.iter();
    Some(bytes.fold(String::new(), |text, byte| format!("{text}{byte:02x}")))
}

/// Looks where gdb does: by build id, and then by the name and checksum in `.gnu_debuglink`.
fn find_debug_file(elf: &Elf, path: &Path, debug_dirs: &[PathBuf]) -> Option<Elf> {
    let dirs = debug_dirs.iter().map(PathBuf::as_path);
    let dirs = dirs.chain([Path::new(SYSTEM_DEBUG_DIR)]);
    let parse = |bytes: Vec<u8>| Elf::parse(&*bytes.leak()).ok();
    let by_id = || {
        let id = build_id(elf)?;
        let (head, rest) = id.split_at_checked(2)?;
        let paths = (dirs.clone()).map(|dir| dir.join(format!(".build-id/{head}/{rest}.debug")));
        let mut found = paths.filter_map(|path| parse(read_plain_file(&path)?));
        found.find(|debug| build_id(debug).as_ref() == Some(&id))
    };
    let by_link = || {
        let (name, checksum) = elf.gnu_debuglink().ok()??;
        let home = path.parent()?;
        let relative = home.strip_prefix("/").ok()?;
        let elsewhere = (dirs.clone()).flat_map(|dir| [dir.join(relative), dir.into()]);
        let folders = [home.into(), home.join(".debug")]
            .into_iter()
            .chain(elsewhere);
        let mut found = folders.filter_map(|it| read_plain_file(&it.join(OsStr::from_bytes(name))));
        parse(found.find(|bytes| crc32fast::hash(bytes) == checksum)?)
    };
    by_id().or_else(by_link)
}

/// Refuses a pipe or a device, which might never end.
pub fn read_plain_file(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| fs::read(path).ok())?
}

fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // Without the prefix, a C function called `f` would be taken for the type `float`.
    let symbol = name
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(name).ok());
    let options = DemangleOptions::new().no_return_type();
    let demangled = symbol.flatten().and_then(|it| it.demangle(&options).ok());
    demangled.unwrap_or_else(|| name.into())
}

#[test]
fn names_are_demangled_in_each_language() {
    assert_eq!(demangle("f"), "f");
    assert_eq!(demangle("_ZNK5shape4areaEi"), "shape::area(int) const");
    assert_eq!(demangle("_Z5twiceIiET_S0_"), "twice<int>(int)");
    assert_eq!(demangle("_ZN4demo4main17h0123456789abcdefE"), "demo::main");
    assert_eq!(demangle("_RNvCs1234_4demo4main"), "demo::main");
    assert_eq!(demangle("_Znonsense"), "_Znonsense");
}
