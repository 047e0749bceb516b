// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`macro@traced`], for the Rust code of kernel modules. `Documentation/rust.md` is the manual.

#![forbid(unsafe_code)]

mod expansion;
mod function;
mod tokens;

use function::Function;
use proc_macro::{Delimiter, Group, Span, TokenStream, TokenTree};
use tokens::{is_punct, is_word, Unsupported};

/// Gives a function an fentry site, so that tracers see it as they see a C function.
///
/// On an `impl` block it applies to each function that can have one, except those marked
/// `#[traced(skip)]`.
///
/// ```
/// # use rftrace_macros::traced;
/// struct Queue(usize);
///
/// #[traced]
/// impl Queue {
///     fn push(&mut self) {
///         self.0 += 1;
///     }
///
///     #[traced(skip)]
///     fn is_empty(&self) -> bool {
///         self.0 == 0
///     }
/// }
/// ```
///
/// A function that is named on its own and cannot have a site is an error:
///
/// ```compile_fail
/// #[rftrace_macros::traced]
/// async fn wait() {}
/// ```
///
/// So is any other item:
///
/// ```compile_fail
/// #[rftrace_macros::traced]
/// struct Queue;
/// ```
#[proc_macro_attribute]
pub fn traced(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let traced = match arguments.to_string().as_str() {
        "" => trace_item(&tokens::list(item.clone())),
        "skip" => return item,
        _ => Err(Unsupported(
            Span::call_site(),
            "takes no argument but `skip`",
        )),
    };
    // Keep the item beside the error, so that its users do not fail too.
    traced.unwrap_or_else(|unsupported| [unsupported.error(), item].into_iter().collect())
}

fn trace_item(item: &[TokenTree]) -> Result<TokenStream, Unsupported> {
    match item {
        _ if function::is_function(item) => Function::parse(item).map(expansion::traced),
        [head @ .., TokenTree::Group(body)] if is_impl(head) => {
            let members = tokens::list(body.stream());
            let members = tokens::items(&members).into_iter().map(trace_member);
            let mut traced = Group::new(Delimiter::Brace, members.collect());
            traced.set_span(body.span());
            Ok(head.iter().cloned().chain([traced.into()]).collect())
        }
        _ => Err(Unsupported(
            Span::call_site(),
            "belongs on a function or an `impl` block",
        )),
    }
}

fn is_impl(head: &[TokenTree]) -> bool {
    let is_prefix = |token: &&TokenTree| {
        is_punct(token, '#') || is_word(token, "unsafe") || matches!(token, TokenTree::Group(_))
    };
    let first = head.iter().find(|token| !is_prefix(token));
    first.is_some_and(|token| is_word(token, "impl"))
}

/// Expands a member of an `impl` block. One with a `#[traced]` of its own is left to that
/// attribute.
fn trace_member(member: &[TokenTree]) -> TokenStream {
    let has_own = tokens::attributes(member).any(|(name, _)| name == "traced");
    match Function::parse(member) {
        Ok(function) if !has_own => expansion::traced(function),
        _ => member.iter().cloned().collect(),
    }
}
