// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a [`Prototype`] of a function's entry.

use super::{entry::Entry, function, types, Dwarf, Slice, UnitRef};
use crate::prototype::{Convention, Location, Parameter, Prototype};
use gimli::{constants::*, AttributeValue, Expression, Operation, UnitOffset};
use rustc_hash::FxHashMap;

impl Dwarf {
    pub(crate) fn prototype(&self, address: u64) -> Option<Prototype> {
        let (lazy, unit) = self.unit_at(address)?;
        let &offset = (lazy.entry_points.get_or_init(|| entry_points(unit))).get(&address)?;
        let function = Entry::at(self, unit, AttributeValue::UnitRef(offset))?;
        let is_rust = Entry::root(self, unit)?.own(DW_AT_language)
            == Some(AttributeValue::Language(DW_LANG_Rust));
        // With `-g1`, a function has a name and lines, and nothing else.
        let is_described = |it: Entry| {
            it.has(DW_AT_type) || it.has(DW_AT_prototyped) || !parameters(it).is_empty()
        };
        let is_bare = !is_described(function) && !has_types(Entry::root(self, unit)?);
        (!is_bare).then(|| describe(function, Some(address), is_rust))
    }

    pub(crate) fn declaration(&self, symbol: &[u8]) -> Option<Prototype> {
        let all = self.declarations.get_or_init(|| {
            let roots = (0..self.units.len())
                .filter_map(|index| Some((index, Entry::root(self, self.unit(index)?)?)));
            let entries = roots
                .flat_map(|(index, root)| root.children().into_iter().map(move |it| (index, it)));
            // gcc declares its built-in functions without their types.
            let is_typed = |it: Entry| {
                it.tag() == DW_TAG_subprogram
                    && (it.has(DW_AT_prototyped) || !parameters(it).is_empty())
            };
            let declared =
                entries.filter(|&(_, it)| it.own(DW_AT_declaration).is_some() && is_typed(it));
            let symbol = |it: Entry| it.text(DW_AT_linkage_name).or_else(|| it.text(DW_AT_name));
            declared
                .filter_map(|(index, it)| Some((symbol(it)?, (index, it.offset()))))
                .collect()
        });
        let &(index, offset) = all.get(symbol)?;
        let function = Entry::at(self, self.unit(index)?, AttributeValue::UnitRef(offset))?;
        Some(describe(function, None, false))
    }
}

fn has_types(unit: Entry) -> bool {
    let tags = [DW_TAG_base_type, DW_TAG_pointer_type, DW_TAG_imported_unit];
    unit.children().iter().any(|it| tags.contains(&it.tag()))
}

fn entry_points(unit: UnitRef) -> FxHashMap<u64, UnitOffset> {
    let (mut found, mut entries) = (FxHashMap::default(), unit.entries());
    while let Ok(Some((_, entry))) = entries.next_dfs() {
        if entry.tag() == DW_TAG_subprogram {
            let ranges = function::ranges(unit, entry);
            found.extend(ranges.iter().map(|range| (range.start, entry.offset())));
        }
    }
    found
}

/// With the members of a template's parameter pack in its place.
fn parameters(function: Entry) -> Vec<Entry> {
    let children = function.children().into_iter();
    let unpacked = children.flat_map(|it| {
        if it.tag() == DW_TAG_GNU_formal_parameter_pack {
            it.children()
        } else {
            vec![it]
        }
    });
    unpacked
        .filter(|it| it.tag() == DW_TAG_formal_parameter)
        .collect()
}

/// `address` is that of its code, if it has any here.
fn describe(function: Entry, address: Option<u64>, is_rust: bool) -> Prototype {
    // A copy of a function that is also inlined may list only some parameters, in any order.
    let (origin, own) = (
        function.follow(DW_AT_abstract_origin).unwrap_or(function),
        parameters(function),
    );
    let parameter = |declared: Entry| {
        let is_copy = |it: &&Entry| {
            it.is(declared)
                || it
                    .follow(DW_AT_abstract_origin)
                    .is_some_and(|it| it.is(declared))
        };
        let location = match (own.iter().find(is_copy), address) {
            // gcc's hidden parameters of constructors and destructors, which this variant lacks.
            (None, _) if declared.has(DW_AT_artificial) => return None,
            (None, _) => Location::Nowhere,
            (Some(&own), Some(address)) => location(function, own, address),
            (Some(_), None) => Location::Unstated,
        };
        let (name, of) = (declared.name().unwrap_or_default(), types::of(declared));
        Some(Parameter { name, of, location })
    };
    let stated = function
        .holder(DW_AT_calling_convention)
        .and_then(|it| it.own(DW_AT_calling_convention));
    Prototype {
        parameters: parameters(origin)
            .into_iter()
            .filter_map(parameter)
            .collect(),
        result: types::of(function),
        is_variadic: origin
            .children()
            .iter()
            .any(|it| it.tag() == DW_TAG_unspecified_parameters),
        convention: match stated {
            Some(AttributeValue::CallingConvention(it)) if it != DW_CC_normal => Convention::Custom,
            _ if is_rust => Convention::Rust,
            _ => Convention::Platform,
        },
    }
}

fn location(function: Entry, parameter: Entry, address: u64) -> Location {
    let Some(value) = parameter.own(DW_AT_location) else {
        return parameter
            .number(DW_AT_const_value)
            .map_or(Location::Nowhere, Location::Constant);
    };
    let operations = |expression: Expression<Slice>| {
        let mut operations = expression.operations(parameter.unit.encoding());
        Vec::from_iter(std::iter::from_fn(|| operations.next().ok()?))
    };
    let in_list = || {
        let mut list = parameter.unit.attr_locations(value).ok()??;
        let mut entries = std::iter::from_fn(|| list.next().ok()?);
        Some(entries.find(|it| it.range.begin == address)?.data)
    };
    let base = function
        .own(DW_AT_frame_base)
        .and_then(|it| it.exprloc_value());
    let is_based_on_frame = base.is_some_and(|it| operations(it) == [Operation::CallFrameCFA]);
    match value
        .exprloc_value()
        .or_else(in_list)
        .map(operations)
        .as_deref()
    {
        Some([Operation::Register { register }]) => Location::Register(register.0),
        Some(&[Operation::FrameOffset { offset }]) if is_based_on_frame => {
            u32::try_from(offset).map_or(Location::Unstated, Location::Frame)
        }
        Some(&[Operation::UnsignedConstant { value }, Operation::StackValue]) => {
            Location::Constant(value)
        }
        Some(&[Operation::SignedConstant { value }, Operation::StackValue]) => {
            Location::Constant(value as u64)
        }
        _ => Location::Unstated,
    }
}
