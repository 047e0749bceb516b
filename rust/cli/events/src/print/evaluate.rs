// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Evaluator`] gives an [`Expression`] its value for one event, by C's rules.

use super::{
    helpers,
    parser::{Expression, Type},
};
use crate::{
    field::{Field, Shape},
    types::{Int, IntType},
};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    Int(Int),
    /// A pointer to what only the kernel had.
    Address(u64),
    /// A pointer to these bytes, with its target type if that is an integer.
    Memory(Cow<'a, [u8]>, Option<IntType>),
}

impl<'a> Value<'a> {
    pub(super) fn text(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::Memory(bytes.into(), Some(IntType::CHAR))
    }

    pub(super) fn int(&self) -> Option<Int> {
        match *self {
            Self::Int(int) => Some(int),
            Self::Address(address) => Some(IntType::ULONG.of(address)),
            Self::Memory(..) => None,
        }
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Memory(bytes, _) => Some(bytes),
            _ => None,
        }
    }

    fn is_true(&self) -> bool {
        self.int().is_none_or(|int| int.bits != 0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Evaluator<'a> {
    pub(super) fields: &'a [Field],
    pub(super) event: &'a [u8],
}

impl<'a> Evaluator<'a> {
    /// For expressions without fields.
    pub(super) const CONSTANT: Self = Self {
        fields: &[],
        event: &[],
    };

    pub(super) fn int(self, expression: &'a Expression) -> Option<Int> {
        self.value(expression)?.int()
    }

    pub(super) fn value(self, expression: &'a Expression) -> Option<Value<'a>> {
        match expression {
            Expression::Int(int) => Some(Value::Int(*int)),
            Expression::String(bytes) => Some(Value::text(bytes)),
            Expression::Field(index) => self.field(*index),
            Expression::Unknown => None,
            Expression::Unary(operator, operand) => self.unary(operator, operand),
            Expression::Binary(operator, operands) => self.binary(operator, operands),
            Expression::Conditional(parts) => self.conditional(parts),
            Expression::Cast(target, operand) => cast(*target, self.value(operand)?),
            Expression::Call(name, arguments, table) => helpers::call(self, name, arguments, table),
        }
    }

    fn field(self, index: usize) -> Option<Value<'a>> {
        let field = self.fields.get(index)?;
        let bytes = field.bytes(self.event)?;
        Some(match field.shape {
            Shape::Int(kind) => Value::Int(kind.read(bytes)?),
            Shape::Pointer | Shape::StringPointer => {
                Value::Address(IntType::ULONG.read(bytes)?.bits)
            }
            Shape::Text => Value::text(bytes),
            Shape::Array(element) => Value::Memory(bytes.into(), element),
            Shape::Opaque => return None,
        })
    }

    fn unary(self, operator: &str, operand: &'a Expression) -> Option<Value<'a>> {
        let bytes_of = |&index: &usize| self.fields.get(index)?.bytes(self.event);
        let int = match (operator, operand) {
            ("&", Expression::Field(index)) => {
                return Some(Value::Memory(bytes_of(index)?.into(), None))
            }
            ("&", Expression::Unary("*", address)) => return self.value(address),
            ("sizeof", Expression::Field(index)) => {
                IntType::ULONG.of(bytes_of(index)?.len() as u64)
            }
            _ => match (operator, self.value(operand)?) {
                ("!", value) => (!value.is_true()).into(),
                ("*", Value::Memory(bytes, element)) => element?.read(&bytes)?,
                ("+", Value::Int(int)) => int.kind.promoted().of(int.bits),
                ("-", Value::Int(int)) => int.kind.promoted().of(int.bits.wrapping_neg()),
                ("~", Value::Int(int)) => int.kind.promoted().of(!int.bits),
                ("sizeof", Value::Int(int)) => IntType::ULONG.of(int.kind.bytes.into()),
                _ => return None,
            },
        };
        Some(Value::Int(int))
    }

    fn binary(self, operator: &str, [left, right]: &'a [Expression; 2]) -> Option<Value<'a>> {
        let left = self.value(left)?;
        let int = match (operator, left) {
            ("&&", left) => (left.is_true() && self.value(right)?.is_true()).into(),
            ("||", left) => (left.is_true() || self.value(right)?.is_true()).into(),
            ("+", Value::Memory(Cow::Borrowed(bytes), Some(element))) => {
                let index = usize::try_from(self.int(right)?.bits).ok()?;
                let rest = bytes.get(index.checked_mul(element.bytes.into())?..)?;
                return Some(Value::Memory(rest.into(), Some(element)));
            }
            ("==" | "!=", left) => arithmetic(operator, left.int()?, self.int(right)?)?,
            // Arithmetic on an address depends on the size of its target, which is unknown.
            (_, left) => match (left, self.value(right)?) {
                (Value::Int(left), Value::Int(right)) => arithmetic(operator, left, right)?,
                _ => return None,
            },
        };
        Some(Value::Int(int))
    }

    fn conditional(self, [condition, then, or]: &'a [Expression; 3]) -> Option<Value<'a>> {
        let is_true = self.value(condition)?.is_true();
        let (taken, other) = if is_true { (then, or) } else { (or, then) };
        let int = match self.value(taken)? {
            Value::Int(int) => int,
            pointer => return Some(pointer),
        };
        // The other branch has a say in the type, which only matters to a negative number.
        match self.int(other) {
            Some(other) => Some(Value::Int(int.kind.common(other.kind).of(int.bits))),
            None => (int.value() >= 0).then_some(Value::Int(int)),
        }
    }
}

fn cast(target: Type, value: Value) -> Option<Value> {
    Some(match (target, value) {
        (Type::Bool, value) => Value::Int(value.is_true().into()),
        (Type::Int(kind), value) => Value::Int(kind.of(value.int()?.bits)),
        (Type::Pointer(element), Value::Memory(bytes, _)) => Value::Memory(bytes, element),
        (Type::Pointer(_), value) => Value::Address(value.int()?.bits),
    })
}

/// Gives `None` where C leaves the result undefined.
fn arithmetic(operator: &str, left: Int, right: Int) -> Option<Int> {
    if let "<<" | ">>" = operator {
        let kind = left.kind.promoted();
        let count = Some(right.bits).filter(|&count| count < 8 * u64::from(kind.bytes))?;
        return Some(kind.of(match operator {
            "<<" => left.bits << count,
            _ => (left.value() >> count) as u64,
        }));
    }
    let kind = left.kind.common(right.kind);
    let (left, right) = (kind.of(left.bits).value(), kind.of(right.bits).value());
    let result = match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        "%" => left.checked_rem(right)?,
        "&" => left & right,
        "|" => left | right,
        "^" => left ^ right,
        "==" => return Some((left == right).into()),
        "!=" => return Some((left != right).into()),
        "<" => return Some((left < right).into()),
        ">" => return Some((left > right).into()),
        "<=" => return Some((left <= right).into()),
        ">=" => return Some((left >= right).into()),
        _ => return None,
    };
    Some(kind.of(result as u64))
}
