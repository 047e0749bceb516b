// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`tokens`] splits an expression into C's words.

use crate::{
    btf::Integer,
    error::{Error, Result, Span},
};

/// The longer come first.
const PUNCTUATION: [&str; 26] = [
    "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "(", ")", "[", "]", ".", "*", "/", "%",
    "+", "-", "<", ">", "&", "^", "|", "!", "~",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'t> {
    Name(&'t str),
    Number(u64, Integer),
    /// A string's text, with its backslashes if they mean something to a glob.
    Glob(Vec<u8>),
    Punctuation(&'static str),
    End,
}

/// The tokens of `text` from `start` on. The last is [`Token::End`].
pub(super) fn tokens(text: &str, mut start: usize) -> Result<Vec<(Token<'_>, Span)>> {
    let mut tokens = Vec::new();
    loop {
        let rest = text[start..].trim_start();
        start = text.len() - rest.len();
        if rest.is_empty() {
            tokens.push((Token::End, start..start));
            return Ok(tokens);
        }
        let (length, token) = token(rest);
        let span = start..start + length;
        start = span.end;
        tokens.push((token.map_err(|message| Error::new(&span, message))?, span));
    }
}

/// The length of the first word of `text`, and its token or what is wrong with it.
fn token(text: &str) -> (usize, std::result::Result<Token<'_>, &'static str>) {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let word = &text[..text.find(|c| !is_in_word(c)).unwrap_or(text.len())];
    if let Some(mark) = PUNCTUATION.iter().find(|mark| text.starts_with(**mark)) {
        return (mark.len(), Ok(Token::Punctuation(mark)));
    }
    let first = text.chars().next().unwrap_or_default();
    let refuse = |message| (first.len_utf8(), Err(message));
    match first {
        '0'..='9' => (word.len(), number(word)),
        _ if !word.is_empty() => (word.len(), Ok(Token::Name(word))),
        '"' | '\'' => quoted(text),
        '=' => refuse("nothing can be assigned; == compares"),
        ',' => refuse("a comma joins nothing; repeat the option for another expression"),
        '?' | ':' => refuse("there is no operator ?:"),
        '\u{2018}'..='\u{201f}' => refuse("this is a typographic quote; strings take the plain \""),
        _ => refuse("this character is no part of an expression"),
    }
}

/// A literal has the first of C's types that holds it.
fn number(word: &str) -> std::result::Result<Token<'static>, &'static str> {
    let word = word.to_ascii_lowercase();
    let digits = word.trim_end_matches(['u', 'l']);
    let (is_unsigned, is_long) = (word.contains('u'), word.contains('l'));
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x', ..] => (&digits[2..], 16),
        [b'0', b'b', ..] => (&digits[2..], 2),
        [b'0', _, ..] => (digits, 8),
        _ => (digits, 10),
    };
    let value = u64::from_str_radix(digits, radix).map_err(|error| match error.kind() {
        std::num::IntErrorKind::PosOverflow => "this number takes more than 64 bits",
        _ => "numbers are written as 4096, 0x1000, 0644 or 0b101",
    })?;
    let holds = |it: &Integer| {
        let is_allowed = match it.is_signed {
            true => !is_unsigned,
            false => is_unsigned || radix != 10,
        };
        let limit = u64::MAX >> (64 - it.bits() + u8::from(it.is_signed));
        is_allowed && value <= limit && (it.bytes == 8 || !is_long)
    };
    let mut types = [Integer::INT, Integer::UNSIGNED, Integer::LONG].into_iter();
    let integer = types.find(holds).unwrap_or(Integer::UNSIGNED_LONG);
    Ok(Token::Number(value, integer))
}

/// A string, or a character.
fn quoted(text: &str) -> (usize, std::result::Result<Token<'static>, &'static str>) {
    let (quote, mut rest) = (text.as_bytes()[0], &text.as_bytes()[1..]);
    let (mut glob, mut plain) = (Vec::new(), Vec::new());
    loop {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let (byte, is_escaped, length) = match rest {
            [] | [b'\\'] => return (text.len(), Err("this quote is never closed")),
            [byte, ..] if *byte == quote => break,
            [b'\\', b'n', ..] => (b'\n', true, 2),
            [b'\\', b't', ..] => (b'\t', true, 2),
            [b'\\', b'r', ..] => (b'\r', true, 2),
            [b'\\', b'0', ..] => (0, true, 2),
            [b'\\', b'x', high, low, ..] => match digit(high).zip(digit(low)) {
                Some((high, low)) => ((16 * high + low) as u8, true, 4),
                None => return (text.len(), Err("\\x takes two hexadecimal digits")),
            },
            [b'\\', byte, ..] => (*byte, true, 2),
            [byte, ..] => (*byte, false, 1),
        };
        if is_escaped && rftrace_format::glob::is_pattern(&[byte]) {
            glob.push(b'\\');
        }
        glob.push(byte);
        plain.push(byte);
        rest = &rest[length..];
    }
    let token = match (quote, &*plain) {
        (b'"', plain) if plain.contains(&0) => Err("a string ends at its first zero byte"),
        (b'"', _) => Ok(Token::Glob(glob)),
        (_, &[byte]) => Ok(Token::Number(byte.into(), Integer::INT)),
        _ => Err("single quotes hold one character; strings take double quotes"),
    };
    (text.len() - rest.len() + 1, token)
}
