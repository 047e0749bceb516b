// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TraceEvent`] is one of the kernel's trace events, and [`EventFormats`] has what it takes to print
//! those of a file.

mod counts;

pub(crate) use counts::{EventChanges, EventCounts, EventTable};

use crate::{names::Names, show::escaped};
use anyhow::{Context as _, Result};
use rftrace_events::{Context, Entry, Format, Kernel, Reference, Symbol};
use rftrace_file::{EventFormat, Space};
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct EventFormats {
    by_id: BTreeMap<u16, Format>,
    strings: BTreeMap<u64, String>,
}

impl EventFormats {
    pub(crate) fn add(&mut self, note: &EventFormat) -> Result<()> {
        let format = Format::parse(&note.group, &note.text, &note.constants);
        let group = escaped(&note.group);
        let format = format.with_context(|| format!("a format of the group {group} is damaged"))?;
        self.by_id.insert(format.id, format);
        Ok(())
    }

    pub(crate) fn add_strings(&mut self, strings: Vec<(u64, String)>) {
        self.strings.extend(strings);
    }

    pub(crate) fn get(&self, id: u16) -> Option<&Format> {
        self.by_id.get(&id)
    }

    /// Those of all events that were asked for, whether they have fired or not.
    pub(crate) fn formats(&self) -> impl Iterator<Item = &Format> {
        self.by_id.values()
    }

    /// The kernel's constant strings that events point to, by address.
    pub(crate) fn strings(&self) -> impl Iterator<Item = (u64, &str)> {
        (self.strings.iter()).map(|(&address, text)| (address, &**text))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TraceEvent<'a> {
    pub(crate) format: &'a Format,
    pub(crate) entry: Entry<'a>,
    pub(crate) cpu: u32,
    pub(crate) time: u64,
}

impl<'a> TraceEvent<'a> {
    /// The kind of interrupt that it fired in, if any.
    pub(crate) fn context(self) -> Option<&'static str> {
        match self.entry.context() {
            Context::Task => None,
            Context::Softirq => Some("softirq"),
            Context::Hardirq => Some("hardirq"),
            Context::Nmi => Some("nmi"),
        }
    }

    /// Its fields as the kernel prints them, safe to print.
    pub(crate) fn text(self, names: &Names) -> String {
        escaped(&self.format.describe(self.entry, &self.kernel(names))).into()
    }

    /// Its name, its context and its text, safe to print.
    pub(crate) fn line(self, names: &Names) -> String {
        let context = self.context().map(|context| format!(" ({context})"));
        let (label, text) = (escaped(&self.format.label), self.text(names));
        format!("{label}{}: {text}", context.unwrap_or_default())
    }

    /// The name and the value of each field. Neither is safe to print.
    pub(crate) fn fields(self, names: &Names) -> Vec<(&'a str, String)> {
        self.format.values(self.entry, &self.kernel(names))
    }

    /// The functions that its text names.
    pub(crate) fn symbols(self, names: &'a Names) -> impl Iterator<Item = Symbol<'a>> {
        let references = self.format.references(self.entry);
        references.filter_map(move |reference| match reference {
            Reference::Symbol(address) => self.kernel(names).function(address),
            Reference::String(_) => None,
        })
    }

    fn kernel(self, names: &Names) -> RecordedKernel<'_> {
        RecordedKernel {
            names,
            time: self.time,
        }
    }
}

/// What a file knows of its kernel at one time.
struct RecordedKernel<'a> {
    names: &'a Names,
    time: u64,
}

impl<'a> RecordedKernel<'a> {
    fn function(&self, address: u64) -> Option<Symbol<'a>> {
        let (object, symbol) = self.names.symbol(Space::KERNEL, address, self.time)?;
        Some(Symbol {
            address: symbol.address,
            size: symbol.size,
            name: &symbol.name,
            module: &object.name,
        })
    }
}

impl Kernel for RecordedKernel<'_> {
    fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        self.function(address)
    }

    fn string(&self, address: u64) -> Option<&str> {
        (self.names.trace_events.strings.get(&address)).map(String::as_str)
    }
}
