// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Dwarf`] answers what is at an address of a file: which function, inlined where, on which line.
//!
//! The crate `addr2line` does most of this too. But it reads every unit's abbreviations and files
//! before its first answer, and it knows nothing of call sites, which tell a tail call from a call.

mod entry;
mod function;
mod lines;
mod paths;
mod prototypes;
mod types;

pub(crate) use function::Call;

use crate::Frame;
use entry::Entry;
use function::{Body, Function};
use gimli::{AttributeValue, DebugInfoOffset, UnitOffset};
use lines::LineTable;
use rftrace_file::Source;
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, ops::Range, sync::Arc};

type Slice = gimli::EndianSlice<'static, gimli::LittleEndian>;
type UnitRef<'a> = gimli::UnitRef<'a, Slice>;
type Result<T> = gimli::Result<T>;

/// How many of the first units are asked where the kernel's source was.
const UNITS_FOR_ROOT: usize = 8;

pub(crate) struct Dwarf {
    sections: Arc<gimli::Dwarf<Slice>>,
    /// What `dwz` has moved to another file.
    shared: Option<Box<Dwarf>>,
    /// In order of their offsets.
    units: Vec<LazyUnit>,
    /// The units' code, each with an index into `units`, in order of address.
    ranges: Vec<(Range<u64>, usize)>,
    source_root: OnceCell<String>,
    /// The functions that are only declared, by symbol: each one's unit, and its offset there.
    declarations: OnceCell<FxHashMap<&'static [u8], (usize, UnitOffset)>>,
}

/// A compilation unit. A part that does not parse counts as empty.
struct LazyUnit {
    header: gimli::UnitHeader<Slice>,
    unit: OnceCell<Option<gimli::Unit<Slice>>>,
    functions: OnceCell<Vec<Function>>,
    lines: OnceCell<LineTable>,
    /// All its functions by their first addresses, those in classes and in other functions included.
    entry_points: OnceCell<FxHashMap<u64, UnitOffset>>,
}

/// A function that has code of its own.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    dwarf: &'a Dwarf,
    lazy: &'a LazyUnit,
    unit: UnitRef<'a>,
    function: &'a Function,
}

impl Dwarf {
    pub(crate) fn new(sections: impl Into<Arc<gimli::Dwarf<Slice>>>) -> Result<Self> {
        let sections = sections.into();
        let (mut headers, mut units) = (sections.units(), Vec::new());
        while let Some(header) = headers.next()? {
            units.push(LazyUnit {
                header,
                unit: OnceCell::new(),
                functions: OnceCell::new(),
                lines: OnceCell::new(),
                entry_points: OnceCell::new(),
            });
        }
        let mut dwarf = Self {
            shared: sections
                .sup
                .clone()
                .map(Self::new)
                .transpose()?
                .map(Box::new),
            declarations: OnceCell::new(),
            sections,
            units,
            ranges: Vec::new(),
            source_root: OnceCell::new(),
        };
        dwarf.ranges = dwarf.index()?;
        Ok(dwarf)
    }

    /// gcc lists each unit's code in `.debug_aranges`. clang and rustc leave that to the units.
    fn index(&self) -> Result<Vec<(Range<u64>, usize)>> {
        let (mut ranges, mut is_listed) = (Vec::new(), vec![false; self.units.len()]);
        let mut lists = self.sections.debug_aranges.headers();
        while let Some(list) = lists.next()? {
            let Some(index) = self.unit_around(list.debug_info_offset()) else {
                continue;
            };
            is_listed[index] = true;
            let mut entries = list.entries();
            while let Ok(Some(entry)) = entries.next() {
                ranges.push((entry.range().begin..entry.range().end, index));
            }
        }
        let unlisted = (0..self.units.len()).filter(|&index| !is_listed[index]);
        for (index, unit) in unlisted.filter_map(|index| Some((index, self.unit(index)?))) {
            let own = unit.unit_ranges().and_then(function::collect_ranges);
            ranges.extend(own.into_iter().flatten().map(|range| (range, index)));
        }
        ranges.retain(|(range, _)| !range.is_empty());
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        Ok(ranges)
    }

    fn unit_at(&self, address: u64) -> Option<(&LazyUnit, UnitRef<'_>)> {
        let after = (self.ranges).partition_point(|(range, _)| range.start <= address);
        let &(_, index) = (self.ranges[..after].last()).filter(|it| it.0.contains(&address))?;
        Some((&self.units[index], self.unit(index)?))
    }

    /// The innermost line at `address`, with its file's whole path.
    pub(crate) fn source(&self, address: u64) -> Option<Source> {
        let (lazy, unit) = self.unit_at(address)?;
        let (file, line) = lazy.lines(unit).at(address)?;
        Some(Source {
            file: paths::whole(unit, file)?,
            line,
        })
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<Found<'_>> {
        let (lazy, unit) = self.unit_at(address)?;
        let functions = (lazy.functions).get_or_init(|| function::all(unit).unwrap_or_default());
        Some(Found {
            dwarf: self,
            lazy,
            unit,
            function: functions.iter().find(|it| it.contains(address))?,
        })
    }

    fn unit_around(&self, offset: DebugInfoOffset) -> Option<usize> {
        let starts_before =
            |it: &LazyUnit| it.header.offset().as_debug_info_offset() <= Some(offset);
        self.units.partition_point(starts_before).checked_sub(1)
    }

    fn unit(&self, index: usize) -> Option<UnitRef<'_>> {
        let lazy = self.units.get(index)?;
        let unit = (lazy.unit).get_or_init(|| self.sections.unit(lazy.header).ok());
        Some(unit.as_ref()?.unit_ref(&self.sections))
    }

    /// The name of the entry that `reference` leads to, or of what that is an instance of.
    fn name<'a>(&'a self, unit: UnitRef<'a>, reference: Reference) -> Option<String> {
        Entry::at(self, unit, reference)?.name()
    }

    fn source_root(&self) -> &str {
        self.source_root.get_or_init(|| {
            let mut first = (0..UNITS_FOR_ROOT).filter_map(|index| self.unit(index));
            first.find_map(paths::source_root).unwrap_or_default()
        })
    }
}

impl LazyUnit {
    fn lines(&self, unit: UnitRef) -> &LineTable {
        self.lines
            .get_or_init(|| LineTable::new(unit).unwrap_or_default())
    }
}

type Reference = AttributeValue<Slice>;

impl<'a> Found<'a> {
    pub(crate) fn contains(self, address: u64) -> bool {
        self.function.contains(address)
    }

    pub(crate) fn calls(self) -> &'a [Call] {
        &self.body().calls
    }

    /// The function that `call` names, unless it goes through a pointer or a static call.
    pub(crate) fn callee(self, call: &Call) -> Option<String> {
        let name = self.dwarf.name(self.unit, call.callee?)?;
        (!name.starts_with("__SCT__")).then_some(name)
    }

    /// The function, and those that are inlined in it at `address`, each with its line there.
    pub(crate) fn frames(self, address: u64) -> Option<Vec<Frame>> {
        let lines = self.lazy.lines(self.unit);
        let inlined = Vec::from_iter(self.body().inlined_at(address));
        let functions = [self.function.offset].into_iter();
        let functions = functions.chain(inlined.iter().map(|it| it.offset));
        let places = inlined.iter().map(|it| it.called_at);
        let frame = |(offset, (file, line)): (UnitOffset, _)| {
            let file = paths::file(self.unit, file, self.dwarf.source_root())?;
            Some(Frame {
                function: (self.dwarf).name(self.unit, AttributeValue::UnitRef(offset))?,
                source: Source { file, line },
            })
        };
        let frames = functions.zip(places.chain([lines.at(address)?]));
        frames.map(frame).collect()
    }

    fn body(self) -> &'a Body {
        self.function.body(self.unit)
    }
}
