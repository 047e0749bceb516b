// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`PrintFormat`] is a format's `print fmt`: a string for the kernel's `printf`, and its arguments
//! as C expressions.
//!
//! Whatever is not understood gives `None`, here and in the modules below. Nothing is guessed.

mod conversion;
mod evaluate;
mod helpers;
mod lexer;
mod parser;
mod pointer;

use crate::{field::Field, Constants, Kernel, Reference};
use conversion::{Conversion, Piece};
use evaluate::{Evaluator, Value};
use parser::{Expression, Parser};

/// How many quotes are tried as the end of the string.
const MAX_QUOTES: usize = 32;
/// The kernel's own lines are shorter than 8 KiB.
const MAX_TEXT_BYTES: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct PrintFormat {
    pieces: Vec<Piece>,
    arguments: Vec<Expression>,
    /// The arguments that can be the address of a symbol or of a string, by index.
    addresses: Vec<(usize, Conversion)>,
    pub(crate) unknown_names: Vec<String>,
}

impl PrintFormat {
    /// The kernel does not escape the quotes inside the string. So that ends at the first quote
    /// which the right number of arguments follows.
    pub(crate) fn parse(text: &str, fields: &[Field], constants: &Constants) -> Option<Self> {
        let text = text.strip_prefix('"')?;
        let mut quotes = text.match_indices('"').take(MAX_QUOTES);
        quotes.find_map(|(end, _)| {
            let mut parser = Parser::new(&text[end + 1..], fields, constants)?;
            let arguments = parser.arguments()?;
            // The formats of system calls and probes do escape them.
            let pieces = conversion::pieces(&text[..end].replace("\\\"", "\""))?;
            let (mut count, mut addresses) = (0, Vec::new());
            for piece in &pieces {
                if let Piece::Conversion(conversion) = piece {
                    count += conversion.argument_count();
                    if conversion.reference(0).is_some() {
                        addresses.push((count - 1, conversion.clone()));
                    }
                }
            }
            (count == arguments.len()).then_some(Self {
                pieces,
                arguments,
                addresses,
                unknown_names: parser.unknown_names,
            })
        })
    }

    pub(crate) fn print(
        &self,
        fields: &[Field],
        event: &[u8],
        kernel: &dyn Kernel,
    ) -> Option<Vec<u8>> {
        let evaluator = Evaluator { fields, event };
        let mut values = self.arguments.iter().map(|it| evaluator.value(it));
        let mut text = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(literal) => text.extend(literal.as_bytes()),
                Piece::Conversion(it) => text.extend(it.print(|| values.next()?, kernel)?),
            }
            if text.len() > MAX_TEXT_BYTES {
                return None;
            }
        }
        Some(text)
    }

    pub(crate) fn references<'a>(
        &'a self,
        fields: &'a [Field],
        event: &'a [u8],
    ) -> impl Iterator<Item = Reference> + 'a {
        let evaluator = Evaluator { fields, event };
        let candidates = self.addresses.iter();
        // The recorder asks for each event, and this spares it the text that helpers make.
        let candidates = candidates.filter(|(index, _)| !self.arguments[*index].is_text());
        candidates.filter_map(move |(index, conversion)| {
            match evaluator.value(&self.arguments[*index])? {
                Value::Memory(..) => None,
                value => conversion.reference(value.int().filter(|it| it.bits != 0)?.bits),
            }
        })
    }
}
