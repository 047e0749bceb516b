// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files and lines for the kernel's functions, from its debugging information.

use crate::names::Names;
use addr2line::gimli::{DwarfSections, EndianSlice, LittleEndian};
use anyhow::{anyhow, ensure, Context, Result};
use object::{CompressionFormat, Object, ObjectSection, ObjectSymbol, ReadCache};
use rftrace_file::Source;
use std::{borrow::Cow, fs::File, io::Read, path::Path};

/// Gives the kernel's symbols their sources.
pub(super) fn add_sources(path: &Path, names: &mut Names) -> Result<()> {
    let kernel = names
        .kernel()
        .context("the trace has no kernel functions")?;
    let loaded_at = kernel
        .text_address
        .context("the trace does not say where the kernel lay")?;
    let data = ReadCache::new(File::open(path)?);
    let elf = object::File::parse(&data)
        .map_err(|_| anyhow!("it is not an ELF file; a vmlinuz will not do"))?;

    let build_id = elf.build_id().ok().flatten().unwrap_or_default();
    let build_id = build_id
        .iter()
        .fold(String::new(), |text, byte| text + &format!("{byte:02x}"));
    ensure!(
        kernel.build_id.is_empty() || kernel.build_id == build_id,
        "it is another kernel: the traced one has the build id {:?}",
        kernel.build_id
    );
    ensure!(
        elf.has_debug_symbols(),
        "it has no debugging information; distributions put that in a -dbg or -debuginfo package"
    );
    let linked_at = elf
        .symbol_by_name("_stext")
        .context("it has no symbol _stext")?
        .address();

    let sections = DwarfSections::load(|id| section(&elf, id.name()))?;
    let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    let lines = addr2line::Context::from_dwarf(dwarf)?;
    for symbol in &mut kernel.symbols {
        let address = symbol
            .address
            .wrapping_sub(loaded_at)
            .wrapping_add(linked_at);
        let location = lines.find_location(address)?;
        symbol.source = location.and_then(|location| {
            Some(Source {
                file: location.file?.into(),
                line: location.line.unwrap_or(0),
            })
        });
    }
    Ok(())
}

/// A section's bytes; none if it is missing.
fn section<'a>(elf: &impl Object<'a>, name: &str) -> Result<Cow<'a, [u8]>> {
    let Some(section) = elf.section_by_name(name) else {
        return Ok(Cow::default());
    };
    let stored = section.compressed_data()?;
    let mut bytes = Vec::new();
    match stored.format {
        CompressionFormat::None => return Ok(stored.data.into()),
        CompressionFormat::Zlib => {
            flate2::read::ZlibDecoder::new(stored.data).read_to_end(&mut bytes)?
        }
        _ => zstd::Decoder::new(stored.data)?.read_to_end(&mut bytes)?,
    };
    Ok(bytes.into())
}
