// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Function`] is a function's definition, split into the parts that the expansion rearranges.

use crate::tokens::{self, find, is_group, is_punct, is_word, Unsupported};
use proc_macro::{Delimiter, Spacing, Span, TokenTree};

/// `attributes head(receiver, parameters) tail { inner_attributes statements }`.
pub(crate) struct Function<'a> {
    /// Each attribute's name and tokens.
    pub(crate) attributes: Vec<(String, &'a [TokenTree])>,
    pub(crate) head: &'a [TokenTree],
    /// Empty if there is no `self`.
    pub(crate) receiver: Vec<TokenTree>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) tail: &'a [TokenTree],
    /// The part of the tail that is `-> Type`, if there is one.
    pub(crate) result: &'a [TokenTree],
    pub(crate) inner_attributes: Vec<TokenTree>,
    pub(crate) statements: Vec<TokenTree>,
    pub(crate) body_span: Span,
}

pub(crate) struct Parameter {
    /// The pattern, with the parameter's attributes.
    pub(crate) pattern: Vec<TokenTree>,
    /// The type, with the colon before it.
    pub(crate) ty: Vec<TokenTree>,
}

/// The index of the `fn` that starts a definition. That of a function pointer's type has no name
/// after it.
fn keyword(item: &[TokenTree]) -> Option<usize> {
    let is_it = |pair: &[_]| matches!(pair, [word, TokenTree::Ident(_)] if is_word(word, "fn"));
    item.windows(2).position(is_it)
}

pub(crate) fn is_function(item: &[TokenTree]) -> bool {
    keyword(item).is_some()
}

impl<'a> Function<'a> {
    /// Fails for anything that cannot be traced.
    pub(crate) fn parse(item: &'a [TokenTree]) -> Result<Self, Unsupported> {
        let attributes: Vec<_> = tokens::attributes(item).collect();
        let item = &item[2 * attributes.len()..];
        let malformed = || Unsupported(Span::call_site(), "needs a function with a body");
        let name = keyword(item).ok_or_else(malformed)? + 1;
        let is_list = |token: &TokenTree| is_group(token, Delimiter::Parenthesis);
        let (head, rest) =
            item.split_at(name + find(&item[name..], is_list).ok_or_else(malformed)?);
        let [TokenTree::Group(list), tail @ .., TokenTree::Group(body)] = rest else {
            return Err(malformed());
        };
        let mut inner_attributes: Vec<_> = body.stream().into_iter().collect();
        let count = inner_attributes
            .chunks(3)
            .take_while(|it| tokens::is_inner_attribute(it))
            .count();
        let statements = inner_attributes.split_off(3 * count);
        let mut function = Self {
            attributes,
            head,
            receiver: Vec::new(),
            parameters: Vec::new(),
            tail,
            result: &tail[..find(tail, |it| is_word(it, "where")).unwrap_or(tail.len())],
            inner_attributes,
            statements,
            body_span: body.span(),
        };
        let list = tokens::list(list.stream());
        let mut rest = &list[..];
        while !rest.is_empty() {
            let end = find(rest, |it| is_punct(it, ',')).unwrap_or(rest.len());
            function.add_parameter(&rest[..end]);
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        match function.obstacle(&head[..name]) {
            Some(reason) => Err(Unsupported(head[name].span(), reason)),
            None => Ok(function),
        }
    }

    pub(crate) fn has_attribute(&self, name: &str) -> bool {
        self.attributes.iter().any(|(it, _)| it == name)
    }

    fn add_parameter(&mut self, parameter: &[TokenTree]) {
        let mut is_in_path = false;
        let colon = tokens::outermost(parameter).find(|&(at, token)| {
            let is_colon = is_punct(token, ':');
            let starts_path = is_colon
                && matches!(token, TokenTree::Punct(it) if it.spacing() == Spacing::Joint)
                && parameter.get(at + 1).is_some_and(|it| is_punct(it, ':'));
            !std::mem::replace(&mut is_in_path, starts_path) && is_colon && !starts_path
        });
        let (pattern, ty) = parameter.split_at(colon.map_or(parameter.len(), |(at, _)| at));
        if pattern.last().is_some_and(|it| is_word(it, "self")) {
            self.receiver = parameter.into();
        } else {
            let (pattern, ty) = (pattern.into(), ty.into());
            self.parameters.push(Parameter { pattern, ty });
        }
    }

    /// Why the body cannot move into a closure that is called through a site, if it cannot.
    fn obstacle(&self, qualifiers: &[TokenTree]) -> Option<&'static str> {
        let is = |word| qualifiers.iter().any(|it| is_word(it, word));
        let is_conditional = |parameter: &Parameter| {
            tokens::attributes(&parameter.pattern).any(|(name, _)| name == "cfg")
        };
        Some(match self.result {
            _ if is("const") => "cannot trace a `const fn`",
            _ if is("async") => "cannot trace an `async fn`, which returns before its body runs",
            _ if self.has_attribute("track_caller") => "would break `#[track_caller]`",
            _ if self.parameters.iter().any(is_conditional) => {
                "cannot pass on a `#[cfg]` parameter"
            }
            [_, _, never] if is_punct(never, '!') => "cannot trace a function that never returns",
            _ => return None,
        })
    }
}
