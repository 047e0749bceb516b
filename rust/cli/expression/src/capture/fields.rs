// SPDX-License-Identifier: MIT OR Apache-2.0

//! A struct or an array by value, as its first numbers and pointers.

use super::Capture;
use crate::{
    btf::{CType, Integer},
    code::{Node, Step},
    operand::{Operand, Place},
};
use rftrace_file::{
    arguments::{Field, Format, Input},
    Type,
};
use rftrace_format::fetch::Source;

const MAX_FIELDS: usize = 16;
/// Only the fields within so many bytes are shown.
const MAX_BYTES: u64 = 128;
/// How many types are looked at. A damaged struct can hold itself.
const MAX_VISITS: usize = 128;

#[derive(Default)]
struct Fields {
    found: Vec<Field>,
    is_partial: bool,
    visits: usize,
}

impl Fields {
    fn add(&mut self, name: String, ctype: &CType<'_>, offset: u64, bits: Option<u8>) {
        self.visits += 1;
        let bits = bits.or(ctype.scalar().map(Integer::bits));
        let end = offset.saturating_add(bits.unwrap_or(0).into());
        if self.found.len() == MAX_FIELDS || self.visits > MAX_VISITS || end > 8 * MAX_BYTES {
            self.is_partial = true;
            return;
        }
        let inner = |separator: &str, part: &str| match &*name {
            "" if separator.is_empty() => String::new(),
            "" => part.into(),
            _ => [&name, separator, part].concat(),
        };
        match (ctype, bits) {
            (CType::Aggregate(aggregate), _) => (aggregate.members().iter()).for_each(|it| {
                self.add(
                    inner(".", it.name),
                    &it.ctype,
                    offset + it.bit_offset,
                    it.bits,
                )
            }),
            (CType::Array(element, length), _) => {
                let stride = element.size().unwrap_or(0).min(MAX_BYTES + 1) * 8;
                for index in 0..u64::from(*length).min(MAX_FIELDS as u64 + 1) {
                    self.add(
                        inner("", &format!("[{index}]")),
                        element,
                        offset + index * stride,
                        None,
                    );
                }
            }
            (CType::Int128, _) => {
                let half = CType::Integer(Integer::UNSIGNED_LONG);
                self.add(inner(".", "low"), &half, offset, None);
                self.add(inner(".", "high"), &half, offset + 64, None);
            }
            (_, Some(bits)) => self.found.push(Field {
                name,
                offset: offset as u32,
                kind: match ctype.register_type() {
                    Type::Signed { .. } => Type::Signed { bits },
                    other => other,
                },
                bits,
            }),
            (_, None) => self.is_partial = true,
        }
    }
}

impl Capture {
    pub(super) fn fields(mut self, operand: &Operand<'_>) -> Option<Self> {
        let size = operand.ctype.size()?;
        let start = match operand.place {
            Place::Registers(offset) => offset % 64,
            _ => 0,
        };
        let mut fields = Fields::default();
        fields.add(String::new(), &operand.ctype, start, None);
        if let Place::Registers(offset) = operand.place {
            for register in offset / 64..(offset + 8 * size.min(16)).div_ceil(64) {
                if self.is_recorded(register) {
                    self.argument.inputs.push(Input::Register(register as u8));
                } else {
                    self.integer(Node::Source(Source::Argument, register));
                }
            }
        } else {
            let ends = fields.found.iter().map(|it| it.offset + u32::from(it.bits));
            let (bytes, label) = (ends.max()?.div_ceil(8) as u16, self.label());
            (self.steps).push(Step::Bytes(label, operand.address()?, bytes));
        }
        Some(self.with(Format::Struct {
            fields: fields.found,
            is_partial: fields.is_partial,
        }))
    }
}
