// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`DebugFile`] is a `vmlinux` or a `.ko` that has DWARF.
//!
//! A module is not linked yet: each of its sections starts at 0, and its DWARF refers to them through
//! relocations. So the sections get addresses here, far apart, and the relocations are applied.

use crate::{
    content::{Content, Limited},
    dwarf::Dwarf,
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use gimli::SectionId;
use object::{
    read::elf::{ElfFile64, ElfSection64, ElfSymbol64},
    CompressionFormat, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol,
    RelocationKind, RelocationTarget, SectionIndex, SectionKind, SymbolKind,
};
use rftrace_format::demangle::{rust_path, PathBuffer};
use rustc_hash::FxHashMap;
use std::{
    borrow::Cow,
    cell::OnceCell,
    io,
    ops::Range,
    path::{Path, PathBuf},
};

/// A module's section of code lies at its index, shifted by this.
const SECTION_SHIFT: u32 = 32;

/// A parsed file.
pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Why a file cannot serve.
#[derive(Debug)]
pub(crate) enum Refusal {
    OtherBuild,
    Unusable(anyhow::Error),
}

/// A file with debug information. Its bytes are kept until the program exits.
pub struct DebugFile {
    pub(crate) path: PathBuf,
    elf: Elf<'static>,
    dwarf: OnceCell<Result<Dwarf>>,
    /// Functions' addresses by their names; `None` for a name that several have.
    functions: OnceCell<FxHashMap<Cow<'static, [u8]>, Option<u64>>>,
}

impl DebugFile {
    /// Opens a file that has DWARF.
    pub fn open(path: &Path) -> Result<Self> {
        let content = Content::read(path)?;
        require_dwarf(&parse(&content)?)?;
        Self::keep(path, content)
    }

    /// Opens a file that has DWARF and this build id. One without DWARF, as an installed module
    /// is, gives `None`.
    pub(crate) fn open_build(path: &Path, wanted: &str) -> Result<Option<Self>, Refusal> {
        let content = Content::read(path).map_err(Refusal::Unusable)?;
        let elf = parse(&content).map_err(Refusal::Unusable)?;
        if require_dwarf(&elf).is_err() {
            return Ok(None);
        } else if build_id(&elf) != wanted {
            return Err(Refusal::OtherBuild);
        }
        (Self::keep(path, content).map(Some)).map_err(Refusal::Unusable)
    }

    /// Whether the file has DWARF, of whatever build.
    pub(crate) fn has_dwarf(path: &Path) -> bool {
        let check = |content: Content| require_dwarf(&parse(&content)?);
        Content::read(path).and_then(check).is_ok()
    }

    fn keep(path: &Path, content: Content) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            elf: parse(Box::leak(Box::new(content)))?,
            dwarf: OnceCell::new(),
            functions: OnceCell::new(),
        })
    }

    /// The GNU build id in hexadecimal, or nothing.
    pub fn build_id(&self) -> String {
        build_id(&self.elf)
    }

    pub(crate) fn dwarf(&self) -> &Result<Dwarf> {
        self.dwarf.get_or_init(|| {
            let sections = gimli::Dwarf::load(|id| {
                let bytes = self.section(id).with_context(|| id.name())?;
                Ok::<_, anyhow::Error>(gimli::EndianSlice::new(bytes, gimli::LittleEndian))
            })?;
            Ok(Dwarf::new(sections)?)
        })
    }

    /// The address of the one function, or label in code, that has this name in the kernel.
    pub(crate) fn address_of(&self, name: &str) -> Option<u64> {
        let functions = self.functions.get_or_init(|| {
            let (mut functions, mut path) = (FxHashMap::default(), [0; size_of::<PathBuffer>()]);
            let is_code = |it: &ElfSymbol64<_>| {
                matches!(it.kind(), SymbolKind::Text | SymbolKind::Unknown) && !it.is_undefined()
            };
            for symbol in self.elf.symbols().filter(is_code) {
                let name = symbol.name_bytes().unwrap_or_default();
                let name = rust_path(name, &mut path).map_or(name.into(), |it| it.to_vec().into());
                let address = Some(self.symbol_address(&symbol));
                (functions.entry(name).and_modify(|it| *it = None)).or_insert(address);
            }
            functions
        });
        *functions.get(name.as_bytes())?
    }

    /// The addresses that are loaded in one piece with `address`: its section, or the whole kernel.
    pub(crate) fn piece_around(&self, address: u64) -> Option<Range<u64>> {
        if !self.is_module() {
            return Some(0..u64::MAX);
        }
        let index = SectionIndex((address >> SECTION_SHIFT) as usize);
        let section = self.elf.section_by_index(index).ok()?;
        let start = self.section_address(index);
        (start != 0).then(|| start..start.saturating_add(section.size()))
    }

    pub(crate) fn is_module(&self) -> bool {
        self.elf.kind() == ObjectKind::Relocatable
    }

    /// What to add to an offset in a section. That is 0 for debug sections, and in a linked file.
    fn section_address(&self, index: SectionIndex) -> u64 {
        let is_code = |it: ElfSection64<_>| {
            let flags = it.elf_section_header().sh_flags.get(LittleEndian);
            // A separate debug file keeps the flags, but has no bytes of code.
            it.kind() == SectionKind::Text || flags & u64::from(object::elf::SHF_EXECINSTR) != 0
        };
        if self.is_module() && self.elf.section_by_index(index).is_ok_and(is_code) {
            (index.0 as u64) << SECTION_SHIFT
        } else {
            0
        }
    }

    fn symbol_address(&self, symbol: &ElfSymbol64<LittleEndian>) -> u64 {
        let section = symbol.section_index();
        (symbol.address()).wrapping_add(section.map_or(0, |it| self.section_address(it)))
    }

    /// A debug section's bytes; none if it is missing, or only describes variables.
    fn section(&self, id: SectionId) -> Result<&'static [u8]> {
        let is_needed = !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
        let Some(section) = self.elf.section_by_name(id.name()).filter(|_| is_needed) else {
            return Ok(&[]);
        };
        let mut bytes = decompressed(&section)?;
        if self.is_module() {
            self.relocate(&section, bytes.to_mut())?;
        }
        Ok(leaked(bytes))
    }

    fn relocate(&self, section: &ElfSection64<LittleEndian>, bytes: &mut [u8]) -> Result<()> {
        for (offset, relocation) in section.relocations() {
            let (RelocationKind::Absolute, RelocationTarget::Symbol(index)) =
                (relocation.kind(), relocation.target())
            else {
                continue;
            };
            let symbol = self.symbol_address(&self.elf.symbol_by_index(index)?);
            let value = symbol
                .wrapping_add_signed(relocation.addend())
                .to_le_bytes();
            let value = &value[..usize::from(relocation.size() / 8)];
            match (bytes.get_mut(offset as usize..)).and_then(|it| it.get_mut(..value.len())) {
                Some(place) => place.copy_from_slice(value),
                None => bail!("a relocation lies outside its section"),
            }
        }
        Ok(())
    }
}

pub(crate) fn decompressed(
    section: &ElfSection64<'static, '_, LittleEndian>,
) -> Result<Cow<'static, [u8]>> {
    let (stored, mut bytes) = (section.compressed_data()?, Limited::default());
    match stored.format {
        CompressionFormat::None => return Ok(stored.data.into()),
        CompressionFormat::Zlib => {
            io::copy(&mut flate2::read::ZlibDecoder::new(stored.data), &mut bytes)?;
        }
        _ => zstd::stream::copy_decode(stored.data, &mut bytes)?,
    }
    Ok(bytes.0.into())
}

pub(crate) fn leaked(bytes: Cow<'static, [u8]>) -> &'static [u8] {
    match bytes {
        Cow::Borrowed(bytes) => bytes,
        Cow::Owned(bytes) => bytes.leak(),
    }
}

fn parse(bytes: &[u8]) -> Result<Elf<'_>> {
    Elf::parse(bytes).map_err(|_| {
        if bytes.starts_with(&object::elf::ELFMAG) {
            anyhow!("it is cut short, damaged, or not for a 64-bit kernel")
        } else {
            anyhow!("it is not an ELF file; a vmlinuz will not do")
        }
    })
}

fn require_dwarf(elf: &Elf) -> Result<()> {
    ensure!(
        elf.has_debug_symbols(),
        "it has no debugging information; distributions put that in a -dbg or -debuginfo package"
    );
    Ok(())
}

/// The GNU build id in hexadecimal, or nothing.
pub fn build_id(elf: &Elf) -> String {
    build_id_text(elf.build_id().ok().flatten().unwrap_or_default())
}

/// A build id as paths and trace files spell it.
pub fn build_id_text(id: &[u8]) -> String {
    id.iter()
        .fold(String::new(), |text, byte| text + &format!("{byte:02x}"))
}
