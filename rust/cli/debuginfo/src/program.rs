// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`ProgramInfo`] is the DWARF of a program or a shared library.

use crate::{
    dwarf::Dwarf,
    elf::{decompressed, leaked, Elf},
    prototype::Prototype,
};
use anyhow::Result;
use gimli::{EndianSlice, LittleEndian, SectionId};
use object::Object;
use rftrace_file::Source;

/// Answers by the addresses that the file itself has.
pub struct ProgramInfo(Dwarf);

impl ProgramInfo {
    /// `shared` is the file in which `dwz` has put what several programs have in common. Where
    /// variables are is read only `with_locations`.
    pub fn new(
        elf: &Elf<'static>,
        shared: Option<&Elf<'static>>,
        with_locations: bool,
    ) -> Result<Self> {
        let load = |elf: &Elf<'static>, id: SectionId| {
            let is_needed =
                with_locations || !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
            let section = elf.section_by_name(id.name()).filter(|_| is_needed);
            let bytes = section.map(|it| decompressed(&it)).transpose()?;
            anyhow::Ok(EndianSlice::new(
                bytes.map_or(&[][..], leaked),
                LittleEndian,
            ))
        };
        let mut sections = gimli::Dwarf::load(|id| load(elf, id))?;
        if let Some(shared) = shared {
            sections.load_sup(|id| load(shared, id))?;
        }
        Ok(Self(Dwarf::new(sections)?))
    }

    /// The innermost line at `address`, with its file's whole path.
    pub fn source(&self, address: u64) -> Option<Source> {
        self.0.source(address)
    }

    /// The type of the function that begins at `address`.
    pub fn prototype(&self, address: u64) -> Option<Prototype> {
        self.0.prototype(address)
    }

    /// The type of a function that is only declared, by its symbol.
    pub fn declaration(&self, symbol: &[u8]) -> Option<Prototype> {
        self.0.declaration(symbol)
    }
}
