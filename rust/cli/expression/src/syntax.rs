// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`parse`] makes a tree of an expression's text, by C's grammar.

mod lexer;

use crate::{
    btf::{Integer, Tag},
    error::{Error, Result, Span},
};
use lexer::Token;

/// How many bytes an expression may have.
pub const MAX_BYTES: usize = 1024;

/// How deep its parentheses, brackets and prefix operators may be nested.
pub const MAX_NESTING: usize = 32;

/// A chain of operators makes a tree as deep as it is long, and compiling that recurses.
const MAX_TOKENS: usize = 200;

/// The binary operators, from those that bind least. `~` compares, as in ftrace's filters.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!=", "~"],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

const INTEGER_WORDS: [&str; 6] = ["unsigned", "signed", "char", "short", "int", "long"];
const QUALIFIERS: [&str; 4] = ["const", "volatile", "__user", "__rcu"];

#[derive(Debug)]
pub(crate) struct Expression<'t> {
    pub(crate) kind: Kind<'t>,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) enum Kind<'t> {
    Number(u64, Integer),
    Glob(Vec<u8>),
    Name(&'t str),
    Prefix(&'static str, Box<Expression<'t>>),
    Binary(Word<'static>, Box<[Expression<'t>; 2]>),
    /// `.` or `->`, and the member.
    Member(Box<Expression<'t>>, Word<'static>, Word<'t>),
    Index(Box<[Expression<'t>; 2]>),
    Cast(TypeName<'t>, Box<Expression<'t>>),
}

#[derive(Debug)]
pub(crate) struct Word<'t> {
    pub(crate) text: &'t str,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) struct TypeName<'t> {
    pub(crate) base: BaseType<'t>,
    pub(crate) stars: usize,
}

#[derive(Debug)]
pub(crate) enum BaseType<'t> {
    Void,
    Char,
    Integer(Integer),
    Named(Tag, Word<'t>),
}

/// Parses `text` from `start` on. In C, only `is_typedef` tells the cast `(a) * b` from a product.
pub(crate) fn parse<'t>(
    text: &'t str,
    start: usize,
    is_typedef: &dyn Fn(&str) -> bool,
) -> Result<Expression<'t>> {
    if text.len() - start > MAX_BYTES {
        let message = format!("an expression may have {MAX_BYTES} bytes");
        return Err(Error::new(&(start..start), message));
    }
    let tokens = lexer::tokens(text, start)?;
    if let [(_, span), _, ..] = tokens.get(MAX_TOKENS..).unwrap_or_default() {
        let message = format!("an expression may have {MAX_TOKENS} names, numbers and marks");
        return Err(Error::new(span, message));
    }
    let mut parser = Parser {
        tokens,
        next: 0,
        nesting: 0,
        is_typedef,
    };
    let expression = parser.binary(0)?;
    match parser.peek(0) {
        Token::End => Ok(expression),
        Token::Punctuation(")" | "]") => Err(parser.error("this closes nothing")),
        _ => Err(parser.error("an operator is missing here")),
    }
}

struct Parser<'t, 'f> {
    tokens: Vec<(Token<'t>, Span)>,
    next: usize,
    nesting: usize,
    is_typedef: &'f dyn Fn(&str) -> bool,
}

impl<'t> Parser<'t, '_> {
    fn peek(&self, ahead: usize) -> &Token<'t> {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)].0
    }

    fn span(&self) -> Span {
        self.tokens[self.next].1.clone()
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::new(&self.span(), message)
    }

    /// An expression from `start` to the end of the latest token.
    fn node(&self, start: usize, kind: Kind<'t>) -> Expression<'t> {
        let span = start..self.tokens[self.next - 1].1.end;
        Expression { kind, span }
    }

    fn punctuation(&mut self, marks: &[&str]) -> Option<Word<'static>> {
        let (&Token::Punctuation(text), span) = (self.peek(0), self.span()) else {
            return None;
        };
        marks.contains(&text).then(|| {
            self.next += 1;
            Word { text, span }
        })
    }

    fn name_if(&mut self, is_wanted: impl Fn(&str) -> bool) -> Option<Word<'t>> {
        let (&Token::Name(text), span) = (self.peek(0), self.span()) else {
            return None;
        };
        is_wanted(text).then(|| {
            self.next += 1;
            Word { text, span }
        })
    }

    fn name(&mut self, what: &str) -> Result<Word<'t>> {
        let name = self.name_if(|_| true);
        name.ok_or_else(|| self.error(format!("the name of a {what} is missing here")))
    }

    fn close(&mut self, mark: &str) -> Result<()> {
        let found = self.punctuation(&[mark]).map(drop);
        found.ok_or_else(|| self.error(format!("'{mark}' is missing here")))
    }

    fn binary(&mut self, level: usize) -> Result<Expression<'t>> {
        let Some(operators) = PRECEDENCE.get(level) else {
            return self.prefixed();
        };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = self.punctuation(operators) {
            let (start, right) = (left.span.start, self.binary(level + 1)?);
            left = self.node(start, Kind::Binary(operator, Box::new([left, right])));
        }
        Ok(left)
    }

    fn prefixed(&mut self) -> Result<Expression<'t>> {
        if self.nesting > MAX_NESTING {
            return Err(self.error(format!("this is nested more than {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        let start = self.span().start;
        let expression = if self.is_at_cast() {
            let kind = Kind::Cast(self.type_name()?, Box::new(self.prefixed()?));
            self.node(start, kind)
        } else if let Some(operator) = self.punctuation(&["-", "+", "!", "~", "*", "&"]) {
            let kind = Kind::Prefix(operator.text, Box::new(self.prefixed()?));
            self.node(start, kind)
        } else {
            self.postfixed()?
        };
        self.nesting -= 1;
        Ok(expression)
    }

    fn postfixed(&mut self) -> Result<Expression<'t>> {
        let mut left = self.primary()?;
        while let Some(operator) = self.punctuation(&[".", "->", "["]) {
            let start = left.span.start;
            let kind = if operator.text == "[" {
                let index = self.binary(0)?;
                self.close("]")?;
                Kind::Index(Box::new([left, index]))
            } else {
                Kind::Member(Box::new(left), operator, self.name("member")?)
            };
            left = self.node(start, kind);
        }
        if *self.peek(0) == Token::Punctuation("(") {
            return Err(Error::new(&left.span, "no function or macro can be called"));
        }
        Ok(left)
    }

    fn primary(&mut self) -> Result<Expression<'t>> {
        let (token, start) = (self.peek(0).clone(), self.span().start);
        let missing = self.error("a name, a number or a string is missing here");
        self.next += 1;
        let kind = match token {
            Token::Name(name) => Kind::Name(name),
            Token::Number(value, integer) => Kind::Number(value, integer),
            Token::Glob(glob) => Kind::Glob(glob),
            Token::Punctuation("(") => {
                let inner = self.binary(0)?;
                self.close(")")?;
                inner.kind
            }
            Token::Punctuation(_) | Token::End => return Err(missing),
        };
        Ok(self.node(start, kind))
    }

    fn is_at_cast(&self) -> bool {
        let (Token::Punctuation("("), &Token::Name(name)) = (self.peek(0), self.peek(1)) else {
            return false;
        };
        let is_keyword = ["struct", "union", "enum", "void"].contains(&name)
            || INTEGER_WORDS.contains(&name)
            || QUALIFIERS.contains(&name);
        match (self.peek(2), self.peek(3)) {
            _ if is_keyword => true,
            // Nothing else can be meant, so a misspelt type gets the error of a type.
            (Token::Punctuation("*"), Token::Punctuation(")"))
            | (Token::Punctuation(")"), Token::Name(_) | Token::Number(..)) => true,
            (Token::Punctuation(")" | "*") | Token::Name(_), _) => (self.is_typedef)(name),
            _ => false,
        }
    }

    /// A type in parentheses.
    fn type_name(&mut self) -> Result<TypeName<'t>> {
        self.next += 1;
        self.skip_qualifiers();
        let integer_word = || self.name_if(|it| INTEGER_WORDS.contains(&it));
        let words = Vec::from_iter(std::iter::from_fn(integer_word).map(|it| it.text));
        let sizes = [("char", 1), ("short", 2), ("long", 8)];
        let size = sizes.iter().find(|(word, _)| words.contains(word));
        let base = match &*words {
            [] => {
                let word = self.name("type")?;
                match word.text {
                    "void" => BaseType::Void,
                    "struct" => BaseType::Named(Tag::Struct, self.name("struct")?),
                    "union" => BaseType::Named(Tag::Union, self.name("union")?),
                    "enum" => BaseType::Named(Tag::Enum, self.name("type")?),
                    _ => BaseType::Named(Tag::Typedef, word),
                }
            }
            ["char"] => BaseType::Char,
            _ => BaseType::Integer(Integer::new(
                size.map_or(4, |(_, bytes)| *bytes),
                !words.contains(&"unsigned"),
            )),
        };
        let mut stars = 0;
        self.skip_qualifiers();
        while stars < MAX_NESTING && self.punctuation(&["*"]).is_some() {
            stars += 1;
            self.skip_qualifiers();
        }
        self.close(")")?;
        Ok(TypeName { base, stars })
    }

    fn skip_qualifiers(&mut self) {
        while self.name_if(|it| QUALIFIERS.contains(&it)).is_some() {}
    }
}
