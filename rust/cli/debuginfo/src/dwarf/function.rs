// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Function`] is a function's entry in a unit, and [`Body`] what it inlines and calls.

use super::{Reference, Result, Slice, UnitRef};
use gimli::{constants::*, AttributeValue, UnitOffset};
use std::{cell::OnceCell, ops::Range};

type Entry<'a> = gimli::DebuggingInformationEntry<'a, 'a, Slice>;

pub(super) struct Function {
    pub(super) offset: UnitOffset,
    /// Its unlikely parts lie apart from the rest.
    ranges: Vec<Range<u64>>,
    body: OnceCell<Body>,
}

#[derive(Default)]
pub(super) struct Body {
    /// Each comes before those that are inlined in it.
    inlined: Vec<Inlined>,
    pub(super) calls: Vec<Call>,
}

pub(super) struct Inlined {
    pub(super) offset: UnitOffset,
    /// The file's index and the line, in the function around it.
    pub(super) called_at: (u64, u32),
    ranges: Vec<Range<u64>>,
    /// The index after the last one that is inlined in this one.
    end: usize,
}

/// A call instruction, or the jump of a tail call.
pub(crate) struct Call {
    /// The instruction's last byte; or its first, in a tail call by clang.
    pub(crate) address: u64,
    pub(crate) is_tail_call: bool,
    pub(super) callee: Option<Reference>,
}

/// The unit's functions that have code.
pub(super) fn all(unit: UnitRef) -> Result<Vec<Function>> {
    let (mut functions, mut parents) = (Vec::new(), vec![None]);
    // Walking siblings jumps over the members of types, which are most of a unit.
    while let Some(parent) = parents.pop() {
        let mut tree = unit.entries_tree(parent)?;
        let mut children = tree.root()?.children();
        while let Some(child) = children.next()? {
            let entry = child.entry();
            if entry.tag() == DW_TAG_namespace {
                parents.push(Some(entry.offset()));
            } else if entry.tag() == DW_TAG_subprogram {
                let ranges = ranges(unit, entry);
                functions.extend((!ranges.is_empty()).then(|| Function {
                    offset: entry.offset(),
                    ranges,
                    body: OnceCell::new(),
                }));
            }
        }
    }
    Ok(functions)
}

impl Function {
    pub(super) fn contains(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }

    pub(super) fn body(&self, unit: UnitRef) -> &Body {
        (self.body).get_or_init(|| Body::new(unit, self.offset).unwrap_or_default())
    }
}

impl Body {
    fn new(unit: UnitRef, function: UnitOffset) -> Result<Self> {
        let (mut body, mut entries) = (Self::default(), unit.entries_at_offset(function)?);
        // The inlined functions around the entry, each as its depth and its index.
        let (mut open, mut depth) = (Vec::<(isize, usize)>::new(), 0);
        entries.next_dfs()?;
        while let Some((step, entry)) = entries.next_dfs()? {
            depth += step;
            if depth <= 0 {
                break;
            }
            open.truncate(open.partition_point(|&(around, _)| around < depth));
            if entry.tag() == DW_TAG_inlined_subroutine {
                open.push((depth, body.inlined.len()));
                body.inlined.push(Inlined::new(unit, entry)?);
                let end = body.inlined.len();
                (open.iter()).for_each(|&(_, index)| body.inlined[index].end = end);
            } else if [DW_TAG_call_site, DW_TAG_GNU_call_site].contains(&entry.tag()) {
                body.calls.extend(Call::new(unit, entry)?);
            }
        }
        Ok(body)
    }

    /// The outermost comes first.
    pub(super) fn inlined_at(&self, address: u64) -> impl Iterator<Item = &Inlined> {
        let mut candidates = 0..self.inlined.len();
        std::iter::from_fn(move || loop {
            let inlined = &self.inlined[candidates.next()?];
            if inlined.ranges.iter().any(|range| range.contains(&address)) {
                candidates.end = inlined.end;
                return Some(inlined);
            }
            candidates.start = inlined.end;
        })
    }
}

impl Inlined {
    fn new(unit: UnitRef, entry: &Entry) -> Result<Self> {
        let number = |name| match entry.attr_value(name)? {
            Some(AttributeValue::FileIndex(index)) => Ok(index),
            other => Result::Ok(other.and_then(|it| it.udata_value()).unwrap_or(0)),
        };
        Ok(Self {
            offset: entry.offset(),
            called_at: (number(DW_AT_call_file)?, number(DW_AT_call_line)? as u32),
            ranges: ranges(unit, entry),
            end: 0,
        })
    }
}

impl Call {
    /// Before DWARF 5 the attributes had other names.
    fn new(unit: UnitRef, entry: &Entry) -> Result<Option<Self>> {
        let (mut address, mut is_tail_call, mut callee) = (None, false, None);
        let mut attributes = entry.attrs();
        while let Some(attribute) = attributes.next()? {
            let (name, value) = (attribute.name(), attribute.value());
            if name == DW_AT_call_return_pc || name == DW_AT_low_pc {
                address = unit.attr_address(value)?.map(|next| next.wrapping_sub(1));
            } else if name == DW_AT_call_pc {
                address = address.or(unit.attr_address(value)?);
            } else if name == DW_AT_call_tail_call || name == DW_AT_GNU_tail_call {
                is_tail_call = value == AttributeValue::Flag(true);
            } else if name == DW_AT_call_origin || name == DW_AT_abstract_origin {
                callee = Some(value);
            }
        }
        Ok(address.map(|address| Self {
            address,
            is_tail_call,
            callee,
        }))
    }
}

/// The entry's code. Code that the linker has dropped can have ranges that do not parse.
pub(super) fn ranges(unit: UnitRef, entry: &Entry) -> Vec<Range<u64>> {
    (unit.die_ranges(entry).and_then(collect_ranges)).unwrap_or_default()
}

pub(super) fn collect_ranges(mut list: gimli::RangeIter<Slice>) -> Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    while let Some(range) = list.next()? {
        ranges.push(range.begin..range.end);
    }
    Ok(ranges)
}
