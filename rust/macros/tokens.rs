// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! As much of Rust's grammar as it takes to find items and lists among tokens.

use proc_macro::{Delimiter, Span, TokenStream, TokenTree};

/// Where `#[traced]` cannot be applied, and why, as the rest of a sentence that starts with its
/// name.
pub(crate) struct Unsupported(pub(crate) Span, pub(crate) &'static str);

impl Unsupported {
    pub(crate) fn error(&self) -> TokenStream {
        let message = format!("#[traced] {}", self.1);
        let respan = |mut token: TokenTree| {
            token.set_span(self.0);
            token
        };
        let error = code(&format!("::core::compile_error!({message:?});"));
        error.into_iter().map(respan).collect()
    }
}

/// Parses code that this crate supplies.
pub(crate) fn code(text: &str) -> TokenStream {
    text.parse().expect("its brackets are balanced")
}

/// A stream's tokens. A block that came through `macro_rules!` is taken out of its invisible group.
pub(crate) fn list(stream: TokenStream) -> Vec<TokenTree> {
    let unwrap = |token: TokenTree| match &token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
            match &list(group.stream())[..] {
                [block] if is_group(block, Delimiter::Brace) => block.clone(),
                _ => token,
            }
        }
        _ => token,
    };
    stream.into_iter().map(unwrap).collect()
}

pub(crate) fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident.to_string() == word)
}

pub(crate) fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

pub(crate) fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}

/// Whether `word` is anywhere in `token`.
pub(crate) fn contains_word(token: &TokenTree, word: &str) -> bool {
    match token {
        TokenTree::Group(group) => group
            .stream()
            .into_iter()
            .any(|it| contains_word(&it, word)),
        _ => is_word(token, word),
    }
}

/// The tokens outside angle brackets, with their indexes. Only for signatures, where `<` is never a
/// comparison.
pub(crate) fn outermost(tokens: &[TokenTree]) -> impl Iterator<Item = (usize, &TokenTree)> {
    let (mut depth, mut is_after_minus) = (0_usize, false);
    tokens.iter().enumerate().filter(move |(_, token)| {
        if is_punct(token, '<') {
            depth += 1;
        } else if is_punct(token, '>') && !is_after_minus {
            depth = depth.saturating_sub(1);
        }
        is_after_minus = is_punct(token, '-');
        depth == 0
    })
}

/// The index of the first wanted token outside angle brackets.
pub(crate) fn find(tokens: &[TokenTree], is_wanted: impl Fn(&TokenTree) -> bool) -> Option<usize> {
    outermost(tokens).find_map(|(at, token)| is_wanted(token).then_some(at))
}

/// The attributes that `tokens` start with: the last segment of each one's path, and its tokens.
pub(crate) fn attributes(tokens: &[TokenTree]) -> impl Iterator<Item = (String, &[TokenTree])> {
    tokens.chunks(2).map_while(|pair| match pair {
        [hash, TokenTree::Group(group)] if is_punct(hash, '#') => {
            let text = group.stream().to_string();
            let text = text.strip_prefix("unsafe(").unwrap_or(&text);
            let path = text.split(['(', ')', '=']).next()?;
            Some((path.rsplit(':').next()?.trim().into(), pair))
        }
        _ => None,
    })
}

/// Whether `tokens` start with `#![...]`.
pub(crate) fn is_inner_attribute(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [hash, bang, _, ..] if is_punct(hash, '#') && is_punct(bang, '!'))
}

/// The members of an `impl` block.
pub(crate) fn items(mut rest: &[TokenTree]) -> Vec<&[TokenTree]> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let is_end = |it: &TokenTree| is_punct(it, ';') || is_group(it, Delimiter::Brace);
        let last = match find(rest, |it| is_end(it) || is_punct(it, '=')) {
            _ if is_inner_attribute(rest) => Some(2),
            // A constant's value can hold braces and comparisons.
            Some(at) if !is_end(&rest[at]) => rest.iter().position(|it| is_punct(it, ';')),
            end => end,
        };
        let item;
        (item, rest) = rest.split_at(last.map_or(rest.len(), |last| last + 1));
        items.push(item);
    }
    items
}
