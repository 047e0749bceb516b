// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's `function_table`: which function lay where, and when.

use crate::control;
use anyhow::{Context, Result};
use std::ops::Range;

/// The kernel's code, or a module's, or a module's init code.
pub(crate) struct Code {
    /// Empty for the kernel itself.
    pub(crate) module: String,
    pub(crate) since: u64,
    pub(crate) until: Option<u64>,
    /// By address.
    functions: Vec<Entry>,
}

struct Entry {
    address: u64,
    size: u64,
    /// Where it is in the table's text.
    name: Range<usize>,
}

pub(crate) struct Function<'a> {
    pub(crate) code: &'a Code,
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) name: &'a str,
}

pub(crate) struct Table {
    text: String,
    pub(crate) codes: Vec<Code>,
}

impl Table {
    pub(crate) fn read() -> Result<Self> {
        Self::parse(control::read("function_table")?)
    }

    fn parse(text: String) -> Result<Self> {
        let (mut codes, mut end) = (Vec::new(), 0);
        for line in text.split('\n') {
            end += line.len();
            add_line(&mut codes, line, end)
                .with_context(|| format!("function_table has the strange line {line:?}"))?;
            end += 1;
        }
        Ok(Self { text, codes })
    }

    /// The names of the kernel's own functions.
    pub(crate) fn built_in(&self) -> impl Iterator<Item = &str> {
        let own = self.codes.iter().filter(|code| code.module.is_empty());
        let entries = own.flat_map(|code| &code.functions);
        entries.map(|entry| &self.text[entry.name.clone()])
    }

    /// Every function that has held `address`. Modules reuse each other's.
    pub(crate) fn at(&self, address: u64) -> impl Iterator<Item = Function<'_>> {
        self.codes.iter().filter_map(move |code| {
            let after = code
                .functions
                .partition_point(|entry| entry.address <= address);
            let entry = &code.functions[after.checked_sub(1)?];
            (address - entry.address < entry.size).then(|| Function {
                code,
                address: entry.address,
                size: entry.size,
                name: &self.text[entry.name.clone()],
            })
        })
    }
}

/// Takes in a line that ends at the offset `end`.
fn add_line(codes: &mut Vec<Code>, line: &str, end: usize) -> Option<()> {
    if let Some(header) = line.strip_prefix("# object ") {
        let mut fields = header.split(' ');
        codes.push(Code {
            since: fields.next()?.parse().ok()?,
            until: fields.next()?.parse().ok(),
            module: fields.next().unwrap_or_default().into(),
            functions: Vec::new(),
        });
    } else if !line.starts_with('#') {
        let mut fields = line.splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let (address, size) = (number()?, number()?);
        let name = end - fields.next()?.len()..end;
        codes.last_mut()?.functions.push(Entry {
            address,
            size,
            name,
        });
    }
    Some(())
}
