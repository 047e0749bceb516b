// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a traced function becomes:
//!
//! ```text
//! #[inline(always)]
//! fn name(&self, a: A) -> R {
//!     mod __traced { /* site.rs.in */ }
//!     __traced::run(registers, a, move |a| -> R { body }, result_as_register)
//! }
//! ```
//!
//! The function itself is inlined, so that a tracer sees its real caller.

use crate::{
    function::{Function, Parameter},
    tokens::{code, contains_word, is_word},
};
use proc_macro::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use std::{
    fmt::Write,
    sync::atomic::{AtomicU32, Ordering},
};

const ARGUMENT_REGISTERS: usize = 6;

/// How many functions of this crate have been traced.
static SITES: AtomicU32 = AtomicU32::new(0);

/// Joins tokens and streams.
macro_rules! joined {
    ($($part:expr),* $(,)?) => {{
        let mut stream = TokenStream::new();
        $(stream.extend($part.to_owned());)*
        stream
    }};
}

fn group(delimiter: Delimiter, stream: TokenStream) -> TokenStream {
    TokenTree::from(Group::new(delimiter, stream)).into()
}

fn separated(parts: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    parts.into_iter().flat_map(|it| [it, code(",")]).collect()
}

pub(crate) fn traced(function: Function) -> TokenStream {
    let names: Vec<_> = function.parameters.iter().enumerate().map(name).collect();
    let receiver = (!function.receiver.is_empty()).then(|| joined![function.receiver]);
    let parameters = function.parameters.iter().zip(&names);
    let parameters = parameters.map(|(parameter, name)| joined![name, parameter.ty]);
    let parameters = separated(receiver.into_iter().chain(parameters));

    // Attributes that say how to compile the body move to the closure with it.
    let (mut outer, mut inner) = (TokenStream::new(), TokenStream::new());
    for (name, attribute) in &function.attributes {
        match name.as_str() {
            "inline" | "cold" => inner.extend(attribute.to_vec()),
            _ => outer.extend(attribute.to_vec()),
        }
    }
    if !function.has_attribute("no_mangle") && !function.has_attribute("export_name") {
        outer.extend(code("#[inline(always)]"));
    }

    let arguments = [registers(&function, &names)]
        .into_iter()
        .chain(names.clone());
    let arguments = arguments.chain([joined![inner, closure(&function)], result(&function)]);
    let arguments = group(Delimiter::Parenthesis, separated(arguments));
    let body = joined![
        function.inner_attributes,
        site(names.len()),
        code("__traced::run"),
        arguments
    ];
    joined![
        outer,
        function.head,
        group(Delimiter::Parenthesis, parameters),
        function.tail,
        group(Delimiter::Brace, body),
    ]
}

/// The outer function's name for a parameter. A simple name is kept, since the documentation shows
/// it.
fn name((index, parameter): (usize, &Parameter)) -> TokenStream {
    let name = match &parameter.pattern[..] {
        [TokenTree::Ident(name)] if !name.to_string().starts_with('_') => name.clone(),
        _ => Ident::new(&format!("argument{index}"), Span::mixed_site()),
    };
    TokenTree::from(name).into()
}

/// The body, as a closure. The parameters are passed to it and not captured, so that they stay in
/// registers.
fn closure(function: &Function) -> TokenStream {
    let patterns = separated(function.parameters.iter().map(|it| joined![it.pattern]));
    let result = match function.result {
        [] => code("-> ()"),
        _ if is_opaque(function) => TokenStream::new(),
        result => joined![result],
    };
    // Capture all of `self`. A `move` closure would otherwise copy the fields that it uses, and
    // change the copies.
    let whole = receiver(function).map(|it| joined![code("let _ = &"), it, code(";")]);
    let statements = joined![whole.unwrap_or_default(), function.statements];
    let mut body = Group::new(Delimiter::Brace, statements);
    body.set_span(function.body_span);
    joined![
        code("move |"),
        patterns,
        code("|"),
        result,
        [TokenTree::from(body)]
    ]
}

/// The function's own `self` token. Under macro hygiene, a new token of that name would not refer
/// to it.
fn receiver(function: &Function) -> Option<TokenStream> {
    let token = function.receiver.iter().find(|it| is_word(it, "self"));
    token.cloned().map(TokenStream::from)
}

fn is_opaque(function: &Function) -> bool {
    function.result.iter().any(|it| contains_word(it, "impl"))
}

/// What a tracer finds in the argument registers.
fn registers(function: &Function, names: &[TokenStream]) -> TokenStream {
    let values = receiver(function).into_iter();
    let words = values.chain(names.iter().cloned()).map(|value| {
        let value = group(Delimiter::Parenthesis, joined![code("&"), value]);
        joined![code("__traced::Seen"), value, code(".word()")]
    });
    let words = words.chain(std::iter::repeat(code("0")));
    let words = group(
        Delimiter::Bracket,
        separated(words.take(ARGUMENT_REGISTERS)),
    );
    group(
        Delimiter::Brace,
        joined![code("use __traced::Other as _;"), words],
    )
}

/// A closure that gives what a tracer finds in the return register.
fn result(function: &Function) -> TokenStream {
    if is_opaque(function) {
        return code("|_| 0");
    }
    code(
        "|result| {
            use __traced::Other as _;
            let outcome = __traced::Seen(result).outcome();
            outcome.map_or_else(|errno| errno, |value| __traced::Seen(value).word())
        }",
    )
}

/// The module that makes and calls the site of a function with so many parameters.
fn site(count: usize) -> TokenStream {
    let list = |pattern: &str| {
        (0..count).fold(String::new(), |mut list, index| {
            let _ = write!(list, "{}, ", pattern.replace('N', &index.to_string()));
            list
        })
    };
    let text = include_str!("site.rs.in")
        .replace(
            "$SERIAL",
            &SITES.fetch_add(1, Ordering::Relaxed).to_string(),
        )
        .replace("$TYPES", &list("AN"))
        .replace("$VALUES", &list("aN"))
        .replace("$PARAMETERS", &list("aN: AN"));
    code(&text)
}
