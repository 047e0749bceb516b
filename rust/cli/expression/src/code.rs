// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Node`] is a computation on 64-bit words, without types. [`assemble`] makes a program of the
//! [`Step`]s that test and record such.

use crate::btf::Integer;
use rftrace_format::fetch::{
    Builder, Instruction, Label, Memory, Operator, Problem, Register, Source, Text,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Source(Source, u64),
    /// So many bytes at an address.
    Load(Box<Node>, u8),
    Extract {
        from: Box<Node>,
        shift: u8,
        bits: u8,
        is_signed: bool,
    },
    Apply(Operator, Box<[Node; 2]>),
    Not(Box<Node>),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    FileOfDescriptor(Box<Node>),
    Match(Box<Node>, Text, Vec<u8>),
    /// A truth value, or the given one if that is unreadable.
    Assume(Box<Node>, bool),
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Require(Node),
    Integer(Label, Node),
    Text(Label, Node, Text, u16),
    Bytes(Label, Node, u16),
    If(Node, Vec<Step>),
}

impl Node {
    pub(crate) fn constant(value: u64) -> Self {
        Self::Source(Source::Constant, value)
    }

    pub(crate) fn as_constant(&self) -> Option<u64> {
        match *self {
            Self::Source(Source::Constant, value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn apply(self, operator: Operator, right: Self) -> Self {
        match (operator, self.as_constant(), right.as_constant()) {
            (Operator::Add, _, Some(offset)) => self.plus(offset),
            (Operator::Multiply, _, Some(1)) => self,
            (Operator::Multiply, Some(left), Some(right)) => {
                Self::constant(left.wrapping_mul(right))
            }
            (Operator::Subtract, Some(left), Some(right)) => {
                Self::constant(left.wrapping_sub(right))
            }
            _ => Self::Apply(operator, Box::new([self, right])),
        }
    }

    pub(crate) fn equals(self, value: u64) -> Self {
        self.apply(Operator::Equal, Self::constant(value))
    }

    pub(crate) fn plus(self, offset: u64) -> Self {
        let (base, earlier) = self.split_offset();
        match (base.as_constant(), earlier.wrapping_add(offset)) {
            (Some(base), offset) => Self::constant(base.wrapping_add(offset)),
            (None, 0) => base.clone(),
            (None, offset) => Self::Apply(
                Operator::Add,
                Box::new([base.clone(), Self::constant(offset)]),
            ),
        }
    }

    fn split_offset(&self) -> (&Self, u64) {
        match self {
            Self::Apply(Operator::Add, both) => {
                (both[1].as_constant()).map_or((self, 0), |offset| (&both[0], offset))
            }
            _ => (self, 0),
        }
    }

    pub(crate) fn load(self, bytes: u8) -> Self {
        Self::Load(Box::new(self), bytes)
    }

    /// `bits` is at least 1, and `shift + bits` at most 64.
    pub(crate) fn extract(self, shift: u8, bits: u8, is_signed: bool) -> Self {
        let is_whole_load = matches!(self, Self::Load(_, bytes) if 8 * bytes <= bits && !is_signed);
        if shift == 0 && (bits == 64 || is_whole_load) {
            return self;
        }
        let top = self.as_constant().map(|it| it << (64 - shift - bits));
        match top {
            Some(top) if is_signed => Self::constant((top as i64 >> (64 - bits)) as u64),
            Some(top) => Self::constant(top >> (64 - bits)),
            None => Self::Extract {
                from: Box::new(self),
                shift,
                bits,
                is_signed,
            },
        }
    }

    /// Converts it to `integer`, and extends that to 64 bits again.
    pub(crate) fn cast(self, integer: Integer) -> Self {
        self.extract(0, integer.bits(), integer.is_signed)
    }

    /// A system call's string may not be paged in yet at its entry. This lets each match of one come
    /// out as the condition needs it to be `wanted`, so that no such call is missed.
    pub(crate) fn assuming(self, wanted: bool) -> Self {
        let both = |both: Box<[Self; 2]>| Box::new(both.map(|it| it.assuming(wanted)));
        match self {
            Self::Not(inner) => Self::Not(Box::new(inner.assuming(!wanted))),
            Self::And(operands) => Self::And(both(operands)),
            Self::Or(operands) => Self::Or(both(operands)),
            Self::Match(_, Text::UserString, _) => Self::Assume(Box::new(self), wanted),
            _ => self,
        }
    }

    /// Leaves its result in `to`, and may change the registers above that.
    fn assemble(&self, code: &mut Builder, to: Register) {
        let last = match self {
            Self::Source(source, number) => Instruction::Set(*source, *number),
            Self::Load(address, bytes) => {
                let (base, offset) = address.split_offset();
                base.assemble(code, to);
                Instruction::Load {
                    memory: Memory::Either,
                    bytes: *bytes,
                    offset: offset as i64,
                }
            }
            &Self::Extract {
                ref from,
                shift,
                bits,
                is_signed,
            } => {
                from.assemble(code, to);
                Instruction::Extract {
                    shift,
                    bits,
                    is_signed,
                }
            }
            Self::Apply(operator, both) => {
                both[0].assemble(code, to);
                if let Some(right) = both[1].as_constant() {
                    Instruction::ApplyConstant(*operator, right)
                } else {
                    both[1].assemble(code, to.saturating_add(1));
                    Instruction::Apply(*operator, to.saturating_add(1))
                }
            }
            Self::Not(inner) => {
                inner.assemble(code, to);
                Instruction::ApplyConstant(Operator::Equal, 0)
            }
            Self::And(both) => Self::short_circuit(code, to, both, Instruction::SkipIfZero),
            Self::Or(both) => Self::short_circuit(code, to, both, Instruction::SkipUnlessZero),
            Self::FileOfDescriptor(descriptor) => {
                descriptor.assemble(code, to);
                Instruction::FileOfDescriptor
            }
            Self::Match(address, text, pattern) => {
                address.assemble(code, to);
                Instruction::Match(*text, pattern)
            }
            Self::Assume(inner, truth) => {
                // Only a register without a number takes both kinds of skip.
                let zero = to.saturating_add(1);
                inner.assemble(code, to);
                code.push(zero, Instruction::Copy(to));
                code.push(zero, Instruction::ApplyConstant(Operator::And, 0));
                let unreadable = code.jump(zero, Instruction::SkipUnlessZero);
                let readable = code.jump(zero, Instruction::Skip);
                code.land(unreadable);
                code.push(to, Instruction::Set(Source::Constant, (*truth).into()));
                return code.land(readable);
            }
        };
        code.push(to, last);
    }

    fn short_circuit(
        code: &mut Builder,
        to: Register,
        [left, right]: &[Self; 2],
        skip: fn(u16) -> Instruction<'static>,
    ) -> Instruction<'static> {
        left.assemble(code, to);
        let decided = code.jump(to, skip);
        right.assemble(code, to);
        code.land(decided);
        Instruction::ApplyConstant(Operator::NotEqual, 0)
    }
}

impl Step {
    fn assemble(&self, code: &mut Builder) {
        let (node, last) = match *self {
            Self::Require(ref node) => (node, Instruction::Require),
            Self::Integer(label, ref node) => (node, Instruction::EmitInteger(label)),
            Self::Text(label, ref node, text, limit) => {
                (node, Instruction::EmitText(label, text, limit))
            }
            Self::Bytes(label, ref node, bytes) => {
                (node, Instruction::EmitBytes(label, Memory::Either, bytes))
            }
            Self::If(ref condition, ref steps) => {
                condition.assemble(code, 0);
                let otherwise = code.jump(0, Instruction::SkipIfZero);
                steps.iter().for_each(|step| step.assemble(code));
                return code.land(otherwise);
            }
        };
        node.assemble(code, 0);
        code.push(0, last);
    }
}

/// The code, or the limit of the module's that it is beyond.
pub(crate) fn assemble<'a>(steps: impl Iterator<Item = &'a Step>) -> Result<Vec<u8>, &'static str> {
    let mut code = Builder::default();
    steps.for_each(|step| step.assemble(&mut code));
    code.finish().map_err(|invalid| match invalid.problem {
        // All else that is generated is well formed.
        Problem::Malformed | Problem::Operand | Problem::Skip => {
            "a program holds at most 8 intermediate results"
        }
        problem => problem.message(),
    })
}
