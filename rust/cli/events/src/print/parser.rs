// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Parser`] turns the arguments of a `print fmt` into [`Expression`]s.

use super::{
    evaluate::Evaluator,
    lexer::{tokens, Token},
};
use crate::{
    field::Field,
    types::{Int, IntType},
    Constants,
};

/// These bound the recursion of parsing, evaluating and dropping an expression. A chain of operators
/// nests without the parser's recursing, so those of an argument are counted too.
const MAX_DEPTH: usize = 128;
const MAX_OPERATORS: usize = 512;

/// The binary operators, from those that bind least.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// The keys and names of `__print_flags` or `__print_symbolic`. A key is `None` if it is unknown.
pub(super) type Table = Vec<(Option<u64>, Vec<u8>)>;

#[derive(Debug)]
pub(super) enum Expression {
    Int(Int),
    String(Vec<u8>),
    /// By its index.
    Field(usize),
    /// A name without a value. Only evaluating it fails.
    Unknown,
    Unary(&'static str, Box<Self>),
    Binary(&'static str, Box<[Self; 2]>),
    Conditional(Box<[Self; 3]>),
    Cast(Type, Box<Self>),
    Call(String, Vec<Self>, Table),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Type {
    Bool,
    Int(IntType),
    /// With its target, if that is an integer.
    Pointer(Option<IntType>),
}

impl Expression {
    /// Whether it is certainly no address in the kernel.
    pub(super) fn is_text(&self) -> bool {
        match self {
            Self::Call(name, ..) => name.starts_with("__print_") || name.starts_with("__get_"),
            Self::Conditional(parts) => parts[1].is_text() && parts[2].is_text(),
            other => matches!(other, Self::String(_)),
        }
    }

    fn binary(operator: &'static str, left: Self, right: Self) -> Self {
        Self::Binary(operator, Box::new([left, right]))
    }
}

pub(super) struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    depth: usize,
    operators: usize,
    fields: &'a [Field],
    constants: &'a Constants,
    pub(super) unknown_names: Vec<String>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(
        text: &'a str,
        fields: &'a [Field],
        constants: &'a Constants,
    ) -> Option<Self> {
        Some(Self {
            tokens: tokens(text)?,
            position: 0,
            depth: 0,
            operators: 0,
            fields,
            constants,
            unknown_names: Vec::new(),
        })
    }

    /// Parses all the text. A comma precedes each argument, and stands alone if there is none.
    pub(super) fn arguments(&mut self) -> Option<Vec<Expression>> {
        let mut arguments = Vec::new();
        while self.accept(",") && self.peek().is_some() {
            self.operators = 0;
            arguments.push(self.expression()?);
        }
        self.peek().is_none().then_some(arguments)
    }

    fn expression(&mut self) -> Option<Expression> {
        self.nested(|parser| {
            let condition = parser.binary(0)?;
            if !parser.accept("?") {
                return Some(condition);
            }
            let then = parser.expression()?;
            parser.expect(":")?;
            let parts = [condition, then, parser.expression()?];
            Some(Expression::Conditional(Box::new(parts)))
        })
    }

    /// Parses operands, and the operators from `lowest` up in [`PRECEDENCE`].
    fn binary(&mut self, lowest: usize) -> Option<Expression> {
        let mut left = self.unary()?;
        while let Some(&Token::Punctuator(operator)) = self.peek() {
            let level = PRECEDENCE.iter().position(|it| it.contains(&operator));
            let Some(level) = level.filter(|&level| level >= lowest) else {
                break;
            };
            self.position += 1;
            let right = self.nested(|parser| parser.binary(level + 1))?;
            left = self.folded(Expression::binary(operator, left, right))?;
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Expression> {
        if let Some(&Token::Punctuator(sign @ ("-" | "+" | "~" | "!" | "*" | "&"))) = self.peek() {
            self.position += 1;
            let operand = self.nested(Self::unary)?;
            return self.folded(Expression::Unary(sign, operand.into()));
        }
        if let Some(target) = self.type_in_parentheses() {
            let operand = self.nested(Self::unary)?;
            return self.folded(Expression::Cast(target, operand.into()));
        }
        let mut operand = self.primary()?;
        if self.accept("[") {
            let address = Expression::binary("+", operand, self.expression()?);
            operand = Expression::Unary("*", address.into());
            self.expect("]")?;
        }
        Some(operand)
    }

    fn primary(&mut self) -> Option<Expression> {
        Some(match self.next()? {
            Token::Int(int) => Expression::Int(int),
            Token::String(bytes) => Expression::String(bytes),
            Token::Punctuator("(") => {
                // Macros put parentheses around their arguments, also around this one.
                if self.accept("REC") {
                    if self.accept(")") {
                        return self.member();
                    }
                    self.position -= 1;
                }
                let inner = self.expression()?;
                self.expect(")")?;
                inner
            }
            Token::Punctuator(_) => return None,
            Token::Name("REC") => self.member()?,
            Token::Name("sizeof") => self.size_of()?,
            Token::Name(name) if self.accept("(") => self.call(name)?,
            Token::Name(name @ ("true" | "false")) => Expression::Int((name == "true").into()),
            Token::Name(name) => self.constant(name),
        })
    }

    fn member(&mut self) -> Option<Expression> {
        self.expect("->")?;
        self.field()
    }

    fn field(&mut self) -> Option<Expression> {
        let Token::Name(name) = self.next()? else {
            return None;
        };
        let index = self.fields.iter().position(|field| field.name == name);
        index.map(Expression::Field)
    }

    fn constant(&mut self, name: &str) -> Expression {
        let Some(&value) = self.constants.get(name) else {
            self.unknown_names.push(name.into());
            return Expression::Unknown;
        };
        let kind = i32::try_from(value).map_or(IntType::LONG, |_| IntType::INT);
        Expression::Int(kind.of(value as u64))
    }

    fn size_of(&mut self) -> Option<Expression> {
        let bytes = match self.type_in_parentheses() {
            Some(Type::Bool) => 1,
            Some(Type::Int(kind)) => kind.bytes,
            Some(Type::Pointer(_)) => 8,
            None => {
                return Some(Expression::Unary(
                    "sizeof",
                    self.nested(Self::unary)?.into(),
                ))
            }
        };
        Some(Expression::Int(IntType::ULONG.of(bytes.into())))
    }

    /// Parses what follows a call's opening parenthesis.
    fn call(&mut self, name: &str) -> Option<Expression> {
        let (mut arguments, mut table, mut has_ended) = (Vec::new(), Table::new(), false);
        // These macros take a field by its bare name.
        if name.starts_with("__get_") || name == "__print_dynamic_array" {
            arguments.push(self.field()?);
            self.accept(",");
        }
        while !self.accept(")") {
            if self.accept("{") {
                let row = self.row()?;
                has_ended |= row.is_none();
                table.extend(row.filter(|_| !has_ended));
            } else {
                arguments.push(self.expression()?);
            }
            if !self.accept(",") {
                self.expect(")")?;
                break;
            }
        }
        Some(Expression::Call(name.into(), arguments, table))
    }

    /// Parses what follows a row's opening brace. A row without a name ends its table.
    fn row(&mut self) -> Option<Option<(Option<u64>, Vec<u8>)>> {
        if self.accept("}") {
            return Some(None);
        }
        let key = Evaluator::CONSTANT.int(&self.expression()?);
        self.expect(",")?;
        let name = self.expression()?;
        self.accept(",");
        self.expect("}")?;
        match name {
            Expression::String(name) => Some(Some((key.map(|it| it.bits), name))),
            other => (Evaluator::CONSTANT.int(&other)?.bits == 0).then_some(None),
        }
    }

    /// Takes a known type in parentheses, if one comes next.
    fn type_in_parentheses(&mut self) -> Option<Type> {
        let [Token::Punctuator("("), rest @ ..] = &self.tokens[self.position..] else {
            return None;
        };
        let words = Vec::from_iter(rest.iter().map_while(|token| match token {
            Token::Name(word) | Token::Punctuator(word @ "*") => Some(*word),
            _ => None,
        }));
        let Token::Punctuator(")") = rest.get(words.len())? else {
            return None;
        };
        let found = match &words[..] {
            [target @ .., "*"] => Type::Pointer(IntType::named(target)),
            ["bool" | "_Bool"] => Type::Bool,
            words => Type::Int(IntType::named(words)?),
        };
        self.position += words.len() + 2;
        Some(found)
    }

    /// Works out an operation on constants at once, and counts any other.
    fn folded(&mut self, expression: Expression) -> Option<Expression> {
        let is_int = |it: &Expression| matches!(it, Expression::Int(_));
        let is_constant = match &expression {
            Expression::Binary(_, operands) => operands.iter().all(is_int),
            Expression::Unary(_, operand) | Expression::Cast(Type::Int(_), operand) => {
                is_int(operand)
            }
            _ => false,
        };
        if let Some(Some(int)) = is_constant.then(|| Evaluator::CONSTANT.int(&expression)) {
            return Some(Expression::Int(int));
        }
        self.operators += 1;
        (self.operators <= MAX_OPERATORS).then_some(expression)
    }

    fn nested(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Option<Expression>,
    ) -> Option<Expression> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let expression = parse(self);
        self.depth -= 1;
        expression
    }

    fn peek(&self) -> Option<&Token<'a>> {
        self.tokens.get(self.position)
    }

    fn next(&mut self) -> Option<Token<'a>> {
        let token = self.peek()?.clone();
        self.position += 1;
        Some(token)
    }

    /// Takes the punctuator or the name `wanted`, if it comes next.
    fn accept(&mut self, wanted: &str) -> bool {
        let is_next = matches!(
            self.peek(),
            Some(&(Token::Punctuator(text) | Token::Name(text))) if text == wanted
        );
        self.position += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, wanted: &str) -> Option<()> {
        self.accept(wanted).then_some(())
    }
}
