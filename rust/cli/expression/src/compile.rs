// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Compiler`] gives an expression its meaning at the entry of one function, by C's rules.

mod names;
mod operators;

use crate::{
    btf::{CType, Member, Prototype, Types, Untyped},
    capture::{text_of, Capture},
    code::{Node, Step},
    error::{Error, Result},
    operand::{Operand, Place},
    programs::Function,
    syntax::{self, Expression, Kind, Word},
    syscalls::{self, SyscallParameter},
    Request,
};
use rftrace_file::arguments::Role;
use rftrace_format::fetch::{Operator, Text, MAX_PATTERN_BYTES};

pub(crate) struct Compiler<'a> {
    types: &'a Types,
    function: Function<'a>,
    prototype: std::result::Result<Prototype<'a>, Untyped>,
    /// Empty unless the function is a system call's entry.
    syscall: Vec<SyscallParameter>,
    request: &'a Request,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(types: &'a Types, function: Function<'a>, request: &'a Request) -> Self {
        Self {
            types,
            function,
            prototype: types.prototype(function.module, function.name),
            syscall: syscalls::parameters(function.name, types.architecture).unwrap_or_default(),
            request,
        }
    }

    pub(crate) fn condition(&self) -> Result<Step> {
        let (node, _) = self.scalar(&self.parse()?)?;
        Ok(Step::Require(node.assuming(true)))
    }

    /// The function's value number `index` of `--show`.
    pub(crate) fn shown(&self, index: usize) -> Result<Capture> {
        let expression = self.parse()?;
        if let Some(parameter) = self.syscall_parameter(&expression) {
            return Ok(parameter.capture(Role::Shown, index));
        }
        let text = self.text(&expression);
        let name = match &expression.kind {
            Kind::Binary(_, both) if both[0].span.start == expression.span.start => {
                format!("({text})")
            }
            _ => text.into(),
        };
        let operand = self.operand(&expression)?;
        Capture::shown(index, &name, &operand)
            .ok_or_else(|| self.refuse(&expression, &operand, "of which nothing can be shown"))
    }

    fn parse(&self) -> Result<Expression<'a>> {
        let is_typedef = |name: &str| self.is_typedef(name);
        syntax::parse(self.request.text(), self.request.start, &is_typedef)
    }

    fn text(&self, expression: &Expression<'_>) -> &'a str {
        &self.request.text()[expression.span.clone()]
    }

    /// An error that says which type `expression` has, and goes on with `why` that will not do.
    fn refuse(&self, expression: &Expression<'_>, operand: &Operand<'_>, why: &str) -> Error {
        let (text, ctype) = (self.text(expression), &operand.ctype);
        Error::new(
            &expression.span,
            format!("'{text}' has the type {ctype}, {why}"),
        )
    }

    fn operand(&self, expression: &Expression<'_>) -> Result<Operand<'a>> {
        match &expression.kind {
            Kind::Number(value, integer) => Ok(Operand::integer(*integer, Node::constant(*value))),
            Kind::Glob(_) => Err(Error::new(
                &expression.span,
                "a string can only be compared, with == or !=",
            )),
            Kind::Name(name) => self.name(name, &expression.span),
            Kind::Prefix(operator, inner) => self.prefix(operator, inner),
            Kind::Binary(operator, both) => self.binary(operator, both),
            Kind::Member(outer, operator, name) => self.member(outer, operator, name),
            Kind::Index(both) => self.element(both),
            Kind::Cast(name, inner) => self.cast(name, inner),
        }
    }

    /// A number or a pointer, and the computation that reads it.
    fn scalar(&self, expression: &Expression<'_>) -> Result<(Node, Operand<'a>)> {
        let operand = self.operand(expression)?;
        if let Some(node) = operand.read() {
            return Ok((node, operand));
        }
        let error = self.refuse(expression, &operand, "which is no number or pointer");
        let members = match operand.ctype {
            CType::Aggregate(aggregate) => aggregate.members(),
            _ => Vec::new(),
        };
        Err(error.listing("Its members are", members.iter().map(|it| it.name)))
    }

    /// What `operand`, which is the value of `expression`, points to.
    fn dereference(
        &self,
        expression: &Expression<'_>,
        operand: &Operand<'a>,
    ) -> Result<Operand<'a>> {
        let refuse = |why| self.refuse(expression, operand, why);
        let mut target = (operand.dereference()).ok_or_else(|| refuse("which is no pointer"))?;
        target.ctype = self.complete(target.ctype);
        match target.ctype {
            CType::Void => Err(refuse("so cast it to the pointer that it is")),
            CType::Incomplete(..) => Err(refuse("whose members are in no BTF")),
            _ => Ok(target),
        }
    }

    fn member(
        &self,
        outer: &Expression<'_>,
        operator: &Word<'_>,
        name: &Word<'_>,
    ) -> Result<Operand<'a>> {
        let mut operand = self.operand(outer)?;
        let at_operator = |error: Error| Error::new(&operator.span, error.message);
        match (operator.text, &operand.ctype) {
            ("->", CType::Aggregate(_)) => {
                return Err(at_operator(self.refuse(
                    outer,
                    &operand,
                    "so its members take '.'",
                )));
            }
            (".", CType::Pointer { .. }) => {
                return Err(at_operator(self.refuse(
                    outer,
                    &operand,
                    "so its members take '->'",
                )));
            }
            ("->", _) => operand = self.dereference(outer, &operand)?,
            _ => {}
        }
        let ctype = &operand.ctype;
        let members = match ctype {
            CType::Aggregate(aggregate) => aggregate.members(),
            _ => Vec::new(),
        };
        let found = members.iter().find(|it| it.name == name.text);
        found
            .and_then(|it| operand.part(it.clone()))
            .ok_or_else(|| {
                let names = || members.iter().map(|it| it.name);
                Error::new(&name.span, format!("{ctype} has no member '{}'", name.text))
                    .nearest(name.text, names())
                    .listing("Its members are", names())
            })
    }

    fn element(&self, [outer, index]: &[Expression<'_>; 2]) -> Result<Operand<'a>> {
        let (array, (position, _)) = (self.operand(outer)?, self.number(index)?);
        // A length of 0 or 1 is how flexible arrays are declared.
        if let (CType::Array(_, length @ 2..), Some(at)) = (&array.ctype, position.as_constant()) {
            if at >= (*length).into() {
                let message = format!("'{}' has {length} elements", self.text(outer));
                return Err(Error::new(&index.span, message));
            }
        }
        if let (CType::Array(element, length), Place::Registers(_)) = (&array.ctype, &array.place) {
            let at = position.as_constant().filter(|&at| at < (*length).into());
            let part = at.zip(element.size()).and_then(|(at, size)| {
                array.part(Member {
                    name: "",
                    ctype: (**element).clone(),
                    bit_offset: 8 * at * size.min(16),
                    bits: None,
                })
            });
            let message = "an array in registers takes only a constant index within it";
            return part.ok_or_else(|| Error::new(&index.span, message));
        }
        let first = self.dereference(outer, &array)?;
        let (Some(start), Some(size)) = (first.address(), first.ctype.size()) else {
            return Err(self.refuse(outer, &array, "which has no elements"));
        };
        let offset = position.apply(Operator::Multiply, Node::constant(size));
        let place = Place::Memory(start.apply(Operator::Add, offset), 0);
        Ok(Operand::new(first.ctype, place))
    }

    /// Whether the text of `subject` matches `glob`, which is the value of `literal`.
    fn matches(
        &self,
        subject: &Expression<'_>,
        literal: &Expression<'_>,
        glob: &[u8],
    ) -> Result<Node> {
        if glob.len() > MAX_PATTERN_BYTES {
            let message = format!("a string may have {MAX_PATTERN_BYTES} bytes");
            return Err(Error::new(&literal.span, message));
        }
        let operand = self.operand(subject)?;
        let own: Option<(Node, Text)> = self.syscall_parameter(subject).and_then(|it| it.text());
        let (address, text) = (own.or_else(|| text_of(&operand)))
            .ok_or_else(|| self.refuse(subject, &operand, "which has no text to compare"))?;
        Ok(Node::Match(Box::new(address), text, glob.into()))
    }
}
