// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Scope`] turns the ids and names of the kernel's BTF, or of a module's, into C's types.

use super::{
    convention::{Location, Registers},
    ctype::{Aggregate, CType, Enum, Integer},
    section::{Item, Kind, Section},
};
use rftrace_file::{Signature, Type};
use rftrace_format::architecture::Architecture;

/// More typedefs, qualifiers, pointers and arrays in a row than this are taken for a loop.
const MAX_STEPS: usize = 32;
const INT_SIGNED: u32 = 1 << 24;
const INT_BOOL: u32 = 4 << 24;

/// A module's ids and names continue those of the kernel.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    kernel: &'a Section,
    own: &'a Section,
}

/// Which of C's name spaces a type's name is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    Struct,
    Union,
    Enum,
    Typedef,
}

#[derive(PartialEq)]
pub(crate) struct Prototype<'a> {
    pub(crate) parameters: Vec<Declaration<'a>>,
    pub(crate) is_variadic: bool,
    result: CType<'a>,
    registers: Registers,
}

/// A parameter, and where its function finds it at its entry.
#[derive(Clone, PartialEq)]
pub(crate) struct Declaration<'a> {
    pub(crate) name: &'a str,
    pub(crate) ctype: CType<'a>,
    pub(crate) location: Location,
}

impl Prototype<'_> {
    pub(crate) fn signature(&self) -> Signature {
        Signature {
            parameters: self.registers.parameters().into(),
            result: self.result.register_type(),
            ..Signature::default()
        }
    }
}

impl<'a> Scope<'a> {
    pub(super) fn new(kernel: &'a Section, own: &'a Section) -> Self {
        Self { kernel, own }
    }

    pub(super) fn item(self, id: u32) -> Option<Item<'a>> {
        self.own.item(id).or_else(|| self.kernel.item(id))
    }

    pub(super) fn name(self, offset: u32) -> Option<&'a str> {
        let name = self.own.name(offset).or_else(|| self.kernel.name(offset))?;
        std::str::from_utf8(name).ok()
    }

    pub(super) fn prototypes_of<'n>(self, name: &'n str) -> impl Iterator<Item = u32> + 'n
    where
        'a: 'n,
    {
        self.own.prototypes_of(name, self.kernel)
    }

    pub(crate) fn prototype(self, id: u32, architecture: Architecture) -> Option<Prototype<'a>> {
        let item = self.item(id).filter(|item| item.kind == Kind::Prototype)?;
        let result = self.ctype(item.size_or_type)?;
        let mut prototype = Prototype {
            parameters: Vec::new(),
            is_variadic: false,
            registers: Registers::new(architecture, &result),
            result,
        };
        for [name, id] in item.members() {
            let (name, ctype) = (self.name(name)?, self.ctype(id)?);
            if ctype.register_type() == Type::Void {
                prototype.is_variadic = true;
                continue;
            }
            prototype.parameters.push(Declaration {
                location: prototype.registers.pass(name, &ctype),
                name,
                ctype,
            });
        }
        Some(prototype)
    }

    /// The type with this id, without its typedefs and qualifiers.
    pub(crate) fn ctype(self, id: u32) -> Option<CType<'a>> {
        Some(self.resolve(id, MAX_STEPS)?.0)
    }

    /// Also gives whether the type is `const`.
    fn resolve(self, id: u32, steps: usize) -> Option<(CType<'a>, bool)> {
        if id == 0 {
            return Some((CType::Void, false));
        }
        let (item, steps) = (self.item(id)?, steps.checked_sub(1)?);
        let (size, target) = (item.size_or_type, item.size_or_type);
        let is_scalar = [1, 2, 4, 8].contains(&size);
        let integer = |is_signed| Integer {
            bytes: size as u8,
            is_signed,
        };
        let ctype = match item.kind {
            Kind::Typedef | Kind::Qualifier => return self.resolve(target, steps),
            Kind::Const => return Some((self.resolve(target, steps)?.0, true)),
            Kind::Pointer => {
                let (to, is_const) = self.resolve(target, steps)?;
                let to = Box::new(to);
                CType::Pointer { to, is_const }
            }
            Kind::Array => {
                let [element, _, length] = item.members().next()?;
                CType::Array(Box::new(self.resolve(element, steps)?.0), length)
            }
            Kind::Int if is_scalar => match (item.members().next()?, self.name(item.name)?) {
                ([encoding], _) if encoding & INT_BOOL != 0 => CType::Bool,
                ([encoding], "char") => CType::Char(integer(encoding & INT_SIGNED != 0)),
                ([encoding], _) => CType::Integer(integer(encoding & INT_SIGNED != 0)),
            },
            Kind::Enum | Kind::Enum64 if is_scalar => {
                CType::Enum(integer(item.flag), Enum::new(self, item))
            }
            Kind::Int => CType::Int128,
            Kind::Float => CType::Float(size),
            Kind::Struct | Kind::Union => CType::Aggregate(Aggregate::new(self, item)),
            Kind::Forward if item.flag => CType::Incomplete(Tag::Union, self.name(item.name)?),
            Kind::Forward => CType::Incomplete(Tag::Struct, self.name(item.name)?),
            Kind::Prototype => CType::Function,
            _ => return None,
        };
        Some((ctype, false))
    }

    /// The name and id of each type of this scope's own file that has a name of the kind `tag`.
    pub(crate) fn named(self, tag: Tag) -> impl Iterator<Item = (&'a str, u32)> {
        let kinds = match tag {
            Tag::Struct => [Kind::Struct; 2],
            Tag::Union => [Kind::Union; 2],
            Tag::Enum => [Kind::Enum, Kind::Enum64],
            Tag::Typedef => [Kind::Typedef; 2],
        };
        let items = self.own.items();
        let items = items.filter(move |(_, item)| kinds.contains(&item.kind));
        items.filter_map(move |(id, item)| Some((self.name(item.name)?, id)))
    }

    /// Each enum constant of this scope's own file.
    pub(crate) fn constants(self) -> impl Iterator<Item = (&'a str, i64)> {
        let items = self.own.items();
        let enums = items.filter(|(_, item)| matches!(item.kind, Kind::Enum | Kind::Enum64));
        enums.flat_map(move |(_, item)| Enum::new(self, item).values())
    }
}
