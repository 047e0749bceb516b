// SPDX-License-Identifier: MIT OR Apache-2.0

//! C's operators, with its conversions between integers.

use super::Compiler;
use crate::{
    btf::{CType, Integer},
    code::Node,
    error::{Error, Result},
    operand::Operand,
    syntax::{Expression, Kind, TypeName, Word},
};
use rftrace_format::fetch::Operator::{self, *};

/// Each mark, with its operation without and with signs.
const OPERATORS: [(&str, Operator, Operator); 16] = [
    ("+", Add, Add),
    ("-", Subtract, Subtract),
    ("*", Multiply, Multiply),
    ("/", Divide, DivideSigned),
    ("%", Remainder, RemainderSigned),
    ("&", And, And),
    ("|", Or, Or),
    ("^", Xor, Xor),
    ("<<", ShiftLeft, ShiftLeft),
    (">>", ShiftRight, ShiftRightSigned),
    ("==", Equal, Equal),
    ("!=", NotEqual, NotEqual),
    ("<", Less, LessSigned),
    ("<=", LessOrEqual, LessOrEqualSigned),
    (">", Greater, GreaterSigned),
    (">=", GreaterOrEqual, GreaterOrEqualSigned),
];

impl<'a> Compiler<'a> {
    /// An integer, and the type in which C computes with it.
    pub(super) fn number(&self, expression: &Expression<'_>) -> Result<(Node, Integer)> {
        let (node, operand) = self.scalar(expression)?;
        let integer = operand.promoted().filter(|_| operand.target().is_none());
        let refuse = || self.refuse(expression, &operand, "which is no integer");
        Ok((node, integer.ok_or_else(refuse)?))
    }

    pub(super) fn prefix(&self, operator: &str, inner: &Expression<'_>) -> Result<Operand<'a>> {
        match operator {
            "*" => self.dereference(inner, &self.operand(inner)?),
            "&" => {
                let operand = self.operand(inner)?;
                let message = format!("'{}' has no address", self.text(inner));
                let address = operand
                    .address()
                    .ok_or_else(|| Error::new(&inner.span, message))?;
                Ok(Operand::value(CType::pointer_to(operand.ctype), address))
            }
            "!" => Ok(truth(Node::Not(Box::new(self.scalar(inner)?.0)))),
            _ => {
                let (node, integer) = self.number(inner)?;
                let node = match operator {
                    "-" => node.apply(Multiply, Node::constant(u64::MAX)),
                    "~" => node.apply(Xor, Node::constant(u64::MAX)),
                    _ => node,
                };
                Ok(Operand::integer(integer, node.cast(integer)))
            }
        }
    }

    pub(super) fn cast(&self, name: &TypeName<'_>, inner: &Expression<'_>) -> Result<Operand<'a>> {
        let (ctype, (node, _)) = (self.ctype(name)?, self.scalar(inner)?);
        let node = match ctype.scalar() {
            Some(_) if ctype == CType::Bool => node.apply(NotEqual, Node::constant(0)),
            Some(integer) => node.cast(integer),
            None => {
                let message = format!("this is cast to {ctype}, which is no integer or pointer");
                return Err(Error::new(&inner.span, message));
            }
        };
        Ok(Operand::value(ctype, node))
    }

    pub(super) fn binary(
        &self,
        operator: &Word<'_>,
        both: &[Expression<'_>; 2],
    ) -> Result<Operand<'a>> {
        let (mark, [left, right]) = (operator.text, both);
        let glob = match (&left.kind, &right.kind) {
            _ if !["==", "!=", "~"].contains(&mark) => None,
            (_, Kind::Glob(glob)) => Some(self.matches(left, right, glob)?),
            (Kind::Glob(glob), _) => Some(self.matches(right, left, glob)?),
            _ => None,
        };
        match glob {
            Some(node) if mark == "!=" => return Ok(truth(Node::Not(Box::new(node)))),
            Some(node) => return Ok(truth(node)),
            None => {}
        }
        let ((a, first), (b, second)) = (self.scalar(left)?, self.scalar(right)?);
        let operators = OPERATORS.iter().find(|(it, ..)| *it == mark);
        let (unsigned, signed) = match (mark, operators) {
            ("&&", _) => return Ok(truth(Node::And(Box::new([a, b])))),
            ("||", _) => return Ok(truth(Node::Or(Box::new([a, b])))),
            (_, Some(&(_, unsigned, signed))) => (unsigned, signed),
            (_, None) => return Err(Error::new(&right.span, "~ takes a string in double quotes")),
        };
        let is_comparison = ["==", "!=", "<", "<=", ">", ">="].contains(&mark);
        if !is_comparison && (first.target().is_some() || second.target().is_some()) {
            return self.pointer_arithmetic(operator, (a, &first), (b, &second));
        }
        if matches!(unsigned, Divide | Remainder) && b.as_constant() == Some(0) {
            return Err(Error::new(&right.span, "this divides by zero"));
        }
        let [from_a, from_b] = [first, second].map(|it| it.promoted().unwrap_or(Integer::LONG));
        // The wider type wins, and of two as wide the unsigned one. A shift has its left operand's.
        let common = match unsigned {
            ShiftLeft | ShiftRight => from_a,
            _ => std::cmp::max_by_key(from_a, from_b, |it| (it.bytes, !it.is_signed)),
        };
        let convert = |node: Node, from| {
            if from == common {
                node
            } else {
                node.cast(common)
            }
        };
        let operator = if common.is_signed { signed } else { unsigned };
        let node = convert(a, from_a).apply(operator, convert(b, from_b));
        Ok(match operator {
            _ if is_comparison => truth(node),
            Add | Subtract | Multiply | ShiftLeft => Operand::integer(common, node.cast(common)),
            _ => Operand::integer(common, node),
        })
    }

    fn pointer_arithmetic(
        &self,
        operator: &Word<'_>,
        (a, first): (Node, &Operand<'a>),
        (b, second): (Node, &Operand<'a>),
    ) -> Result<Operand<'a>> {
        let stride = |target: &CType<'a>| match self.complete(target.clone()) {
            CType::Void => Ok(Node::constant(1)),
            ctype => (ctype.size().map(Node::constant)).ok_or_else(|| {
                Error::new(&operator.span, format!("the size of {ctype} is unknown"))
            }),
        };
        let moved = |pointer: Node, by, count: Node, target: &CType<'a>| {
            let node = pointer.apply(by, count.apply(Multiply, stride(target)?));
            Ok(Operand::value(CType::pointer_to(target.clone()), node))
        };
        match (operator.text, first.target(), second.target()) {
            ("+", Some(target), None) => moved(a, Add, b, target),
            ("+", None, Some(target)) => moved(b, Add, a, target),
            ("-", Some(target), None) => moved(a, Subtract, b, target),
            ("-", Some(target), Some(_)) => {
                let node = a.apply(Subtract, b).apply(DivideSigned, stride(target)?);
                Ok(Operand::integer(Integer::LONG, node))
            }
            (mark, ..) => Err(Error::new(
                &operator.span,
                format!("{mark} takes integers; cast the pointer to unsigned long"),
            )),
        }
    }
}

fn truth(node: Node) -> Operand<'static> {
    Operand::integer(Integer::INT, node)
}
