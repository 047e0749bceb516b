// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Capture`] is how one argument is recorded and printed: the steps of the program, and the
//! description that the readers get.

mod fields;
mod objects;

pub(crate) use objects::text_of;

use crate::{
    btf::{CType, Declaration, Prototype},
    code::{Node, Step},
    operand::{Operand, Place},
};
use rftrace_file::arguments::{Argument, Format, Input, Role, CODE_LABEL, FIRST_OWN_LABEL};
use rftrace_format::fetch::{Label, Text};

/// The most bytes that are kept of a string or a path.
pub(crate) const TEXT_BYTES: u16 = 256;

/// How many argument registers `funcgraph-args` records.
const RECORDED_REGISTERS: u64 = 6;

/// Parameters that are `const char *` and no strings have these in their names.
const BUFFER_WORDS: [&str; 4] = ["buf", "data", "payload", "bytes"];
/// A parameter with one of these in its name gives the length of the one before it.
const LENGTH_WORDS: [&str; 5] = ["len", "size", "count", "bytes", "cnt"];

pub(crate) struct Capture {
    pub(crate) argument: Argument,
    pub(crate) steps: Vec<Step>,
    first_label: Label,
}

impl Capture {
    /// The argument at `index` among those of its role. Its labels depend on nothing else, so
    /// `extract` can describe the values of programs that another command has written.
    pub(crate) fn new(role: Role, index: usize, name: &str) -> Self {
        let group = match role {
            Role::Parameter => 0,
            Role::Syscall => 1,
            Role::Shown => 2,
        };
        Self {
            argument: Argument {
                name: name.into(),
                role,
                ..Argument::default()
            },
            steps: Vec::new(),
            first_label: FIRST_OWN_LABEL | (group << 24) | ((index as Label & 0xffff) << 8),
        }
    }

    /// The label of a further input.
    fn label(&mut self) -> Label {
        let label = self.first_label + self.argument.inputs.len() as Label;
        self.argument.inputs.push(Input::Label(label));
        label
    }

    pub(crate) fn integer(&mut self, node: Node) {
        let label = self.label();
        self.steps.push(Step::Integer(label, node));
    }

    pub(crate) fn text(&mut self, address: Node, text: Text, limit: u16) {
        let label = self.label();
        self.steps.push(Step::Text(label, address, text, limit));
    }

    /// A number or a pointer. A parameter in a register that is recorded anyway takes no step.
    fn number(&mut self, operand: &Operand<'_>) -> Option<()> {
        match operand.place {
            Place::Registers(offset) if self.is_recorded(offset / 64) => self
                .argument
                .inputs
                .push(Input::Register((offset / 64) as u8)),
            _ => self.integer(operand.read()?),
        }
        Some(())
    }

    fn is_recorded(&self, register: u64) -> bool {
        self.argument.role == Role::Parameter && register < RECORDED_REGISTERS
    }

    /// An expression of `--show`. `None` if nothing can be shown of its type.
    pub(crate) fn shown(index: usize, name: &str, operand: &Operand<'_>) -> Option<Self> {
        let new = || Self::new(Role::Shown, index, name);
        let string = text_of(operand).filter(|_| is_string(operand));
        (string.and_then(|_| new().string(operand, None)))
            .or_else(|| new().object(operand, None))
            .or_else(|| new().plain(operand))
    }

    /// What `-A` shows for each of a function's parameters.
    pub(crate) fn parameters(prototype: &Prototype<'_>) -> Vec<Self> {
        let all = &prototype.parameters;
        let each = all.iter().enumerate().map(|(index, declaration)| {
            let new = || Self::new(Role::Parameter, index, declaration.name);
            Self::parameter(new, declaration, all.get(index + 1)).unwrap_or_else(new)
        });
        let rest = (prototype.is_variadic)
            .then(|| Self::new(Role::Parameter, all.len(), "").with(Format::Rest));
        each.chain(rest).collect()
    }

    fn parameter(
        new: impl Fn() -> Self,
        declaration: &Declaration<'_>,
        next: Option<&Declaration<'_>>,
    ) -> Option<Self> {
        let operand = Operand::parameter(declaration)?;
        let has_word = |name: &str, words: &[&str]| words.iter().any(|word| name.contains(word));
        let length = next.filter(|next| {
            matches!(next.ctype, CType::Integer(_))
                && (has_word(next.name, &LENGTH_WORDS)
                    || ["n", "l", "nr", "sz"].contains(&next.name))
        });
        let length = length.and_then(Operand::parameter);
        let (name, length) = (declaration.name, length.as_ref());
        let better = match &operand.ctype {
            CType::Pointer { to, is_const } if matches!(**to, CType::Char(_)) => {
                // With a length, it is data unless it says that it is a name.
                let is_string = *is_const
                    && !has_word(name, &BUFFER_WORDS)
                    && (length.is_none() || has_word(name, &["name", "path"]));
                is_string.then(|| new().string(&operand, length)).flatten()
            }
            // Such a struct may be for the function to fill in, and hold stale contents until then.
            CType::Pointer { to, is_const } if !is_const && objects::may_be_output(to) => {
                length.and_then(|_| new().object(&operand, length))
            }
            _ => new().object(&operand, length),
        };
        better.or_else(|| new().plain(&operand))
    }

    pub(crate) fn with(mut self, format: Format) -> Self {
        self.argument.format = format;
        self
    }

    fn string(mut self, operand: &Operand<'_>, length: Option<&Operand<'_>>) -> Option<Self> {
        self.number(operand)?;
        self.string_at(operand)?;
        if let Some(length) = length {
            self.integer(length.read()?);
        }
        Some(self.with(Format::String))
    }

    /// The text of a pointer to characters, or of an array of them.
    fn string_at(&mut self, operand: &Operand<'_>) -> Option<()> {
        let limit = match operand.ctype {
            CType::Array(_, length @ 1..) => length.min(TEXT_BYTES.into()) as u16,
            _ => TEXT_BYTES,
        };
        self.text(operand.read()?, Text::String, limit);
        Some(())
    }

    /// By its type alone.
    fn plain(mut self, operand: &Operand<'_>) -> Option<Self> {
        if let Some(CType::Function) = operand.ctype.pointee() {
            self.first_label |= CODE_LABEL;
            self.integer(operand.read()?);
            return Some(self.with(Format::Function));
        }
        if operand.ctype.scalar().is_none() {
            return self.fields(operand);
        }
        self.number(operand)?;
        let of = operand.ctype.register_type();
        Some(self.with(Format::Typed { of }))
    }
}

/// Whether `--show` takes it for a string. The names in dentries are `const unsigned char *`.
fn is_string(operand: &Operand<'_>) -> bool {
    match (&operand.ctype, operand.target()) {
        (_, Some(CType::Char(_))) => true,
        (CType::Pointer { is_const, .. }, Some(CType::Integer(it))) => *is_const && it.bytes == 1,
        _ => false,
    }
}
