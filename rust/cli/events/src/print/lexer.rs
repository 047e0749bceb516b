// SPDX-License-Identifier: MIT OR Apache-2.0

//! Splits C into [`Token`]s.

use crate::types::{Int, IntType};

/// The longer ones come first.
const PUNCTUATORS: [&str; 33] = [
    "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "(", ")", "[", "]", "{", "}", ",", "?",
    ":", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", ".", ";", "=",
];

#[derive(Clone, Debug)]
pub(super) enum Token<'a> {
    Int(Int),
    String(Vec<u8>),
    Name(&'a str),
    Punctuator(&'static str),
}

pub(super) fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (word, after_word) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
        let (token, rest) = match text.bytes().next() {
            None => return Some(tokens),
            Some(b'0'..=b'9') => (Token::Int(number(word)?), after_word),
            Some(b'"') => quoted(text).map(|(bytes, rest)| (Token::String(bytes), rest))?,
            Some(b'\'') => {
                let (bytes, rest) = quoted(text)?;
                let [byte] = bytes[..] else { return None };
                (Token::Int(IntType::INT.of(byte.into())), rest)
            }
            _ if !word.is_empty() => (Token::Name(word), after_word),
            _ => {
                let found = PUNCTUATORS.iter().find(|&it| text.starts_with(it))?;
                (Token::Punctuator(found), &text[found.len()..])
            }
        };
        match (tokens.last_mut(), token) {
            (Some(Token::String(first)), Token::String(second)) => first.extend(second),
            (_, token) => tokens.push(token),
        }
        text = rest;
    }
}

/// A literal has the first type that its suffix allows and that holds it.
fn number(word: &str) -> Option<Int> {
    let word = word.to_ascii_lowercase();
    let digits = word.trim_end_matches(['u', 'l']);
    let suffix = &word[digits.len()..];
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0b", digits)) => (2, digits),
        _ if digits.starts_with('0') => (8, digits),
        _ => (10, digits),
    };
    let bits = u64::from_str_radix(digits, radix).ok()?;
    let kinds = [
        (IntType::INT, suffix.is_empty()),
        (
            IntType::unsigned(4),
            suffix == "u" || (suffix.is_empty() && radix != 10),
        ),
        (IntType::LONG, !suffix.contains('u')),
        (IntType::ULONG, true),
    ];
    let allowed = kinds.into_iter().filter(|(_, is_allowed)| *is_allowed);
    (allowed.map(|(kind, _)| kind.of(bits))).find(|int| int.value() == bits.into())
}

/// The content of the string or character literal that starts `text`, and what follows it.
fn quoted(text: &str) -> Option<(Vec<u8>, &str)> {
    let mut bytes = text.bytes().enumerate().peekable();
    let (quote, mut content) = (bytes.next()?.1, Vec::new());
    loop {
        content.push(match bytes.next()? {
            (at, byte) if byte == quote => return Some((content, &text[at + 1..])),
            (_, b'\\') => match bytes.next()?.1 {
                b'n' => b'\n',
                b't' => b'\t',
                b'0' if !bytes.peek()?.1.is_ascii_digit() => 0,
                byte @ (b'\\' | b'"' | b'\'') => byte,
                _ => return None,
            },
            (_, byte) => byte,
        });
    }
}
