// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the commands make of a tree that the `capture` tracer kept: its origin, the account of its
//! time, and its lines.

mod account;
mod arguments;
mod folding;
mod lines;
mod nodes;
mod print;

pub use account::account;
pub use arguments::{function_pointers, in_heading};
pub use lines::FileAt;
pub use print::{print, print_with_lines, Style};

use rftrace_file::{returns, Signature, Symbol, Type};
use rftrace_format::{
    address::TextBase,
    errno::Returns,
    record::FunctionId,
    tree::{Captured, Entry, Tree},
};

/// Where the root's error seems to have arisen. Types tell two kinds of call that only pass an
/// error on: a `void` one, and a leaf that takes a pointer and repeats the `ERR_PTR` of the call
/// before it, as `link_path_walk` does.
pub fn origin<'a>(
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
) -> Option<Captured> {
    origin_by_declarations(tree, |id| {
        symbol(id).map_or(("", None), |it| (&it.name, it.signature.as_ref()))
    })
}

/// [`origin`], given each function's name and type.
pub(crate) fn origin_by_declarations<'a>(
    tree: &Tree,
    declaration: impl Fn(FunctionId) -> (&'a str, Option<&'a Signature>),
) -> Option<Captured> {
    let signature = |id| declaration(id).1;
    let returns_pointer = |id| signature(id).is_some_and(|it| it.result == Type::Pointer);
    let takes_pointer = |id| {
        signature(id).is_some_and(|it| it.parameters.iter().any(|it| it.kind == Type::Pointer))
    };

    // The latest entry at each depth, down to the current one's.
    let (mut latest, mut relays) = (Vec::<Entry>::new(), Vec::new());
    let is_own_call = |entry: &Entry| entry.calls() > 0 && !entry.is_of_interrupt();
    let mut entries = tree.entries().filter(is_own_call).peekable();
    while let Some(entry) = entries.next() {
        let place = latest.partition_point(|it| it.depth() < entry.depth());
        if let (Entry::Call(call), Some(Entry::Call(before))) = (entry, latest.get(place)) {
            let is_leaf = entries.peek().is_none_or(|next| next.depth() <= call.depth);
            let repeats = before.depth == call.depth
                && call.errno().is_some()
                && call.errno() == before.errno();
            if is_leaf
                && repeats
                && takes_pointer(call.function)
                && returns_pointer(before.function)
            {
                relays.push((call.function, call.errno()));
            }
        }
        latest.truncate(place);
        latest.push(entry);
    }
    let root = tree.root()?;
    tree.error_origin(|id| {
        if id != root.function && relays.contains(&(id, root.errno())) {
            Returns::Void
        } else {
            returns(declaration(id).0, signature(id))
        }
    })
}

/// A function's name, or else its address.
pub fn name_of(function: FunctionId, symbol: Option<&Symbol>, base: TextBase) -> String {
    let address = || format!("{:#x}", base.function_address(function));
    symbol.map_or_else(address, |symbol| symbol.name.clone())
}
