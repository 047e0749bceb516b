// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Entry`] is a debugging information entry that follows references into other units and files.

use super::{Dwarf, Reference, Slice, UnitRef};
use gimli::{constants::*, AttributeValue, UnitOffset};
use std::iter;

/// The longest chain of references from an entry to an attribute that it inherits.
const MAX_REFERENCES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    dwarf: &'a Dwarf,
    pub(super) unit: UnitRef<'a>,
    offset: UnitOffset,
}

impl<'a> Entry<'a> {
    /// The entry that `reference`, in `unit`, leads to.
    pub(super) fn at(dwarf: &'a Dwarf, unit: UnitRef<'a>, reference: Reference) -> Option<Self> {
        let (dwarf, offset) = match reference {
            AttributeValue::UnitRef(offset) => {
                return Some(Self {
                    dwarf,
                    unit,
                    offset,
                })
            }
            AttributeValue::DebugInfoRef(offset) => (dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (dwarf.shared.as_deref()?, offset),
            _ => return None,
        };
        let unit = dwarf.unit(dwarf.unit_around(offset)?)?;
        let offset = offset.to_unit_offset(&unit.header)?;
        Some(Self {
            dwarf,
            unit,
            offset,
        })
    }

    pub(super) fn is(self, other: Self) -> bool {
        std::ptr::eq(self.unit.unit, other.unit.unit) && self.offset == other.offset
    }

    pub(super) fn offset(self) -> UnitOffset {
        self.offset
    }

    pub(super) fn tag(self) -> DwTag {
        self.unit
            .entry(self.offset)
            .map_or(DW_TAG_null, |it| it.tag())
    }

    /// An attribute of this very entry.
    pub(super) fn own(self, name: DwAt) -> Option<AttributeValue<Slice>> {
        self.unit.entry(self.offset).ok()?.attr_value(name).ok()?
    }

    /// The entry that an attribute of its own refers to.
    pub(super) fn follow(self, name: DwAt) -> Option<Self> {
        Self::at(self.dwarf, self.unit, self.own(name)?)
    }

    /// This entry, or the first that it is an instance or a definition of, that has the attribute.
    pub(super) fn holder(self, name: DwAt) -> Option<Self> {
        let origin = |it: &Self| {
            it.follow(DW_AT_abstract_origin)
                .or_else(|| it.follow(DW_AT_specification))
        };
        let mut chain = iter::successors(Some(self), origin).take(MAX_REFERENCES);
        chain.find(|it| it.own(name).is_some())
    }

    pub(super) fn has(self, name: DwAt) -> bool {
        self.holder(name).is_some()
    }

    pub(super) fn number(self, name: DwAt) -> Option<u64> {
        let value = self.own(name)?;
        value
            .udata_value()
            .or(value.sdata_value().map(|it| it as u64))
    }

    pub(super) fn text(self, name: DwAt) -> Option<&'static [u8]> {
        let holder = self.holder(name)?;
        Some(holder.unit.attr_string(holder.own(name)?).ok()?.slice())
    }

    pub(super) fn name(self) -> Option<String> {
        Some(String::from_utf8_lossy(self.text(DW_AT_name)?).into())
    }

    pub(super) fn children(self) -> Vec<Self> {
        let mut found = Vec::new();
        let mut collect = || {
            let mut tree = self.unit.entries_tree(Some(self.offset))?;
            let mut children = tree.root()?.children();
            while let Some(child) = children.next()? {
                found.push(Self {
                    offset: child.entry().offset(),
                    ..self
                });
            }
            super::Result::Ok(())
        };
        // Damage ends the list.
        _ = collect();
        found
    }

    /// The unit's own entry.
    pub(super) fn root(dwarf: &'a Dwarf, unit: UnitRef<'a>) -> Option<Self> {
        let offset = unit.entries().next_dfs().ok()??.1.offset();
        Some(Self {
            dwarf,
            unit,
            offset,
        })
    }
}
