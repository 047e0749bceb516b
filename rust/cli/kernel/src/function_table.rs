// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`FunctionTable`] is the parsed `function_table`: which function was at which address, and when.
//! It takes in `symbol_table`, the code that cannot be traced, once that is needed.

use crate::tracer_dir::TracerDir;
use anyhow::{Context, Result};
use rftrace_format::address::TextBase;
use std::ops::Range;

/// The kernel's code, or a module's, or a module's init code.
pub(crate) struct TextSection {
    /// Empty for the kernel itself.
    pub(crate) module: String,
    /// When it was loaded, in nanoseconds of the trace clock.
    pub(crate) since: u64,
    pub(crate) until: Option<u64>,
    /// That of a module's file, in hexadecimal; empty if it is unknown.
    pub(crate) build_id: String,
    /// Sorted by address.
    functions: Vec<Entry>,
}

struct Entry {
    address: u64,
    size: u64,
    /// The name's range in the table's text.
    name: Range<usize>,
}

pub(crate) struct Function<'a> {
    pub(crate) section: &'a TextSection,
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) name: &'a str,
}

pub(crate) struct FunctionTable {
    pub(crate) text_base: TextBase,
    text: String,
    sections: Vec<TextSection>,
    /// Where the sections of `symbol_table` begin, once that has been read.
    first_untraceable: Option<usize>,
}

impl FunctionTable {
    pub(crate) fn read(dir: &TracerDir) -> Result<Self> {
        Self::parse(dir.read("function_table")?)
    }

    fn parse(text: String) -> Result<Self> {
        let (mut sections, mut start) = (Vec::new(), 0);
        for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]) {
            let line = &text[start..end];
            add_line(&mut sections, line, end)
                .with_context(|| format!("function_table has the strange line {line:?}"))?;
            start = end + 1;
        }
        let text_base = text_base(&text).context("function_table has a strange first line")?;
        Ok(Self {
            text_base,
            text,
            sections,
            first_untraceable: None,
        })
    }

    /// Makes [`Self::at`] find the code that cannot be traced too, such as `do_syscall_64`.
    pub(crate) fn add_untraceable(&mut self, dir: &TracerDir) -> Result<()> {
        if self.first_untraceable.is_none() {
            self.append(Self::parse(dir.read("symbol_table")?)?);
        }
        Ok(())
    }

    fn append(&mut self, mut untraceable: Self) {
        let offset = self.text.len();
        for entry in (untraceable.sections.iter_mut()).flat_map(|section| &mut section.functions) {
            entry.name = entry.name.start + offset..entry.name.end + offset;
        }
        self.first_untraceable = Some(self.sections.len());
        self.text += &untraceable.text;
        self.sections.append(&mut untraceable.sections);
    }

    /// The names of the kernel's own traceable functions.
    pub(crate) fn built_in(&self) -> impl Iterator<Item = &str> {
        (self.traceable()).filter_map(|(module, name)| module.is_empty().then_some(name))
    }

    /// The module and the name of each function that can be traced now.
    pub(crate) fn traceable(&self) -> impl Iterator<Item = (&str, &str)> {
        let sections = (self.sections.iter()).take(self.first_untraceable.unwrap_or(usize::MAX));
        sections
            .filter(|it| it.until.is_none())
            .flat_map(|section| {
                let entries = section.functions.iter();
                entries.map(|entry| (&*section.module, &self.text[entry.name.clone()]))
            })
    }

    /// Whether `address` lies in the kernel's own code, which is there for good.
    pub(crate) fn is_built_in(&self, address: u64) -> bool {
        let mut sections = self.at(address).map(|function| function.section);
        sections.any(|section| section.module.is_empty() && section.until.is_none())
    }

    /// When the module of `section` was unloaded. Its init section has the same name and time of
    /// loading, and is freed earlier.
    pub(crate) fn unloaded_at(&self, section: &TextSection) -> Option<u64> {
        self.loaded_with(section)
            .try_fold(0, |latest, other| Some(other.until?.max(latest)))
    }

    /// The names and addresses of all symbols that were loaded with `section`.
    pub(crate) fn symbols_of<'a>(
        &'a self,
        section: &'a TextSection,
    ) -> impl Iterator<Item = (&'a str, u64)> {
        let entries = self.loaded_with(section).flat_map(|it| &it.functions);
        entries.map(|entry| (&self.text[entry.name.clone()], entry.address))
    }

    fn loaded_with<'a>(
        &'a self,
        section: &'a TextSection,
    ) -> impl Iterator<Item = &'a TextSection> {
        let sections = self.sections.iter();
        sections.filter(|other| other.since == section.since && other.module == section.module)
    }

    /// Every function that has been at `address`. A module can reuse an unloaded one's addresses.
    pub(crate) fn at(&self, address: u64) -> impl Iterator<Item = Function<'_>> {
        self.sections.iter().filter_map(move |section| {
            let after = section
                .functions
                .partition_point(|entry| entry.address <= address);
            let entry = &section.functions[after.checked_sub(1)?];
            (address - entry.address < entry.size).then(|| Function {
                section,
                address: entry.address,
                size: entry.size,
                name: &self.text[entry.name.clone()],
            })
        })
    }
}

/// Splits `NAME [MODULE]`, as the module's files print a function.
pub(crate) fn split_module(function: &str) -> (&str, Option<&str>) {
    let parts = function
        .strip_suffix(']')
        .and_then(|rest| rest.rsplit_once(" ["));
    parts.map_or((function, None), |(name, module)| (name, Some(module)))
}

/// The base in the line `# kernel ARCHITECTURE BASE`, which only x86-64 goes without.
fn text_base(table: &str) -> Option<TextBase> {
    let Some(rest) = table.strip_prefix("# kernel ") else {
        return Some(TextBase::X86_64);
    };
    let digits = rest.split_ascii_whitespace().nth(1)?;
    u64::from_str_radix(digits, 16).ok().map(TextBase)
}

/// Parses a line that ends at offset `end` of the table's text.
fn add_line(sections: &mut Vec<TextSection>, line: &str, end: usize) -> Option<()> {
    if let Some(header) = line.strip_prefix("# object ") {
        let mut fields = header.split(' ');
        sections.push(TextSection {
            since: fields.next()?.parse().ok()?,
            until: fields.next()?.parse().ok(),
            module: fields.next().unwrap_or_default().into(),
            build_id: String::new(),
            functions: Vec::new(),
        });
    } else if let Some(id) = line.strip_prefix("# build-id ") {
        sections.last_mut()?.build_id = id.into();
    } else if !line.starts_with('#') {
        let mut fields = line.splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let (address, size) = (number()?, number()?);
        let name = end - fields.next()?.len()..end;
        sections.last_mut()?.functions.push(Entry {
            address,
            size,
            name,
        });
    }
    Some(())
}

#[test]
fn a_function_has_an_address_a_size_and_a_name() {
    let parse = |line: &str| FunctionTable::parse(format!("# object 0 -\n{line}"));
    let table = parse("10 8 f\nffffffff8100a0b0 1c <T as U>::g").unwrap();
    let name = |address| table.at(address).next().map(|it| it.name);
    assert_eq!([0xf, 0x17, 0x18].map(name), [None, Some("f"), None]);
    assert_eq!(name(0xffff_ffff_8100_a0cb), Some("<T as U>::g"));
    for line in [
        "10 8",
        " 8 f",
        "1g 8 f",
        "1ffffffff8100a0b0 8 f",
        "\n10 8 f",
    ] {
        assert!(parse(line).is_err(), "{line}");
    }
}

#[test]
fn the_first_line_can_state_the_base() {
    let base = |first: &str| {
        FunctionTable::parse(format!("{first}# object 0 -\n10 8 f"))
            .ok()
            .map(|it| it.text_base)
    };
    assert_eq!(base(""), Some(TextBase::X86_64));
    assert_eq!(
        base("# kernel aarch64 ffffc3a192345000\n"),
        Some(TextBase(0xffff_c3a1_9234_5000))
    );
    assert_eq!(base("# kernel aarch64\n"), None);
}

#[test]
fn untraceable_code_has_names_but_is_no_function_to_trace() {
    let parse = |line: &str| FunctionTable::parse(format!("# object 0 -\n{line}")).unwrap();
    let mut table = parse("10 8 f\n20 8 g");
    table.append(parse("18 8 between"));
    let name = |address| table.at(address).next().map(|it| it.name);
    assert_eq!(
        [0x17, 0x18, 0x20].map(name),
        ["f", "between", "g"].map(Some)
    );
    assert_eq!(Vec::from_iter(table.built_in()), ["f", "g"]);
}
