// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Format`] is an event's `format` file, and turns the event into text.

use crate::{field::Field, print::PrintFormat, Entry};
use std::{collections::BTreeMap, fmt};

/// The kernel's longest format has a few tens of kilobytes.
const MAX_FORMAT_BYTES: usize = 1 << 20;
const MAX_FIELDS: usize = 1024;

/// The values of the enumerators that the kernel has left in a format as names.
pub type Constants = BTreeMap<String, i64>;

/// What an event's addresses stood for in the kernel that recorded it.
pub trait Kernel {
    /// The function that `address` lies in.
    fn symbol(&self, address: u64) -> Option<Symbol<'_>>;
    /// The constant string at `address`.
    fn string(&self, address: u64) -> Option<&str>;
}

/// A function of the kernel.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub struct Symbol<'a> {
    pub address: u64,
    pub size: u64,
    pub name: &'a str,
    /// Empty for the kernel itself.
    pub module: &'a str,
}

/// An address that printing an event asks a [`Kernel`] about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    /// For `%pS` and its like.
    Symbol(u64),
    /// For `%s`.
    String(u64),
}

/// What is wrong with a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MalformedFormat(&'static str);

impl fmt::Display for MalformedFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for MalformedFormat {}

/// The layout of one kind of event, and how to print it.
#[derive(Debug)]
pub struct Format {
    /// `GROUP:NAME`.
    pub label: String,
    /// The kernel also calls it the system.
    pub group: String,
    /// Its name in the group.
    pub name: String,
    /// What its events start with.
    pub id: u16,
    /// The whole file.
    pub text: String,
    fields: Vec<Field>,
    /// `None` if `print fmt` has C that cannot be parsed.
    print: Option<PrintFormat>,
}

impl Format {
    /// Parses the `text` of a `format` file in `group`.
    pub fn parse(group: &str, text: &str, constants: &Constants) -> Result<Self, MalformedFormat> {
        if text.len() > MAX_FORMAT_BYTES {
            return Err(MalformedFormat("it is longer than 1 MiB"));
        }
        let (layout, print) =
            (text.split_once("\nprint fmt: ")).ok_or(MalformedFormat("it has no print fmt"))?;
        let values = |key| (layout.lines()).filter_map(move |it| it.trim().strip_prefix(key));
        let name = values("name: ").next();
        let name = name.ok_or(MalformedFormat("it has no name"))?;
        let id = values("ID: ").next().and_then(|id| id.parse().ok());
        let fields: Option<Vec<_>> = values("field:").map(Field::parse).collect();
        let fields = fields.ok_or(MalformedFormat("a field is malformed"))?;
        if fields.len() > MAX_FIELDS {
            return Err(MalformedFormat("it has over 1024 fields"));
        }
        Ok(Self {
            label: format!("{group}:{name}"),
            group: group.into(),
            name: name.into(),
            id: id.ok_or(MalformedFormat("it has no ID"))?,
            text: text.into(),
            print: PrintFormat::parse(print.trim_end(), &fields, constants),
            fields,
        })
    }

    /// The names in `print fmt` that are neither fields nor [`Constants`].
    pub fn unknown_names(&self) -> &[String] {
        self.print.as_ref().map_or(&[], |it| &it.unknown_names)
    }

    /// The event as `print fmt` has it, or `None` if that takes more than the event and `kernel` hold.
    pub fn print(&self, entry: Entry, kernel: &dyn Kernel) -> Option<String> {
        let text = (self.print.as_ref()?).print(&self.fields, entry.bytes(), kernel)?;
        Some(String::from_utf8_lossy(text.trim_ascii_end()).into())
    }

    /// [`Self::print`], or else `name=value` for each field.
    pub fn describe(&self, entry: Entry, kernel: &dyn Kernel) -> String {
        self.print(entry, kernel).unwrap_or_else(|| {
            let pair = |(name, value)| format!("{name}={value}");
            Vec::from_iter(self.values(entry, kernel).into_iter().map(pair)).join(" ")
        })
    }

    /// The name and the value of each of the event's own fields. One that the event lacks is `?`.
    pub fn values(&self, entry: Entry, kernel: &dyn Kernel) -> Vec<(&str, String)> {
        let own = (self.fields.iter()).filter(|field| !field.name.starts_with("common_"));
        let value = |field: &Field| field.show(entry.bytes(), kernel).unwrap_or("?".into());
        own.map(|field| (&*field.name, value(field))).collect()
    }

    /// What a [`Kernel`] must know to print the event.
    pub fn references<'a>(&'a self, entry: Entry<'a>) -> impl Iterator<Item = Reference> + 'a {
        (self.print.iter()).flat_map(move |print| print.references(&self.fields, entry.bytes()))
    }
}
