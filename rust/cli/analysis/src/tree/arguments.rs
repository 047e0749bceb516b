// SPDX-License-Identifier: MIT OR Apache-2.0

//! The arguments of a tree's calls. The root's fetched values stand in the heading.

use crate::{
    show::escaped,
    values::{joined, Item, Recorded},
};
use rftrace_file::{
    arguments::{code_addresses, Role},
    Symbol,
};
use rftrace_format::{
    address::TextBase,
    record::FunctionId,
    tree::{Captured, Tree},
};

type Symbols<'s, 'a> = &'s dyn Fn(FunctionId) -> Option<&'a Symbol>;

/// The functions that a tree's values point to. Their symbols are asked for like those of its calls.
pub fn function_pointers(tree: &Tree, base: TextBase) -> Vec<FunctionId> {
    let mut ids = Vec::new();
    for call in tree.all_calls() {
        let values = Vec::from_iter(tree.values(&call));
        ids.extend(code_addresses(&values).filter_map(|address| base.function_at(address)));
    }
    ids
}

fn items(tree: &Tree, call: &Captured, symbol: Symbols, base: TextBase) -> Vec<Item> {
    let (registers, values) = (tree.arguments(call), Vec::from_iter(tree.values(call)));
    let recorded = Recorded {
        registers: registers.as_ref().map_or(&[], |all| all),
        values: &values,
    };
    let code = |address| {
        let found = symbol(base.function_at(address)?).filter(|it| it.address == address)?;
        Some(escaped(&found.name).into())
    };
    recorded.items(
        symbol(call.function).and_then(|it| it.signature.as_ref()),
        &code,
    )
}

/// What follows the root's name in a heading: a system call's arguments and the values of `--show`,
/// in parentheses, or nothing.
pub fn in_heading(tree: &Tree, symbol: Symbols, base: TextBase) -> String {
    let all = tree.root().map(|root| items(tree, &root, symbol, base));
    match &*joined(
        all.into_iter()
            .flatten()
            .filter(|it| it.role != Role::Parameter),
    ) {
        "" => String::new(),
        text => format!("({text})"),
    }
}

/// What stands between a call's parentheses. The root repeats its heading only under `-A`.
pub(super) fn in_line(tree: &Tree, call: &Captured, symbol: Symbols, base: TextBase) -> String {
    if tree.root() == Some(*call) && tree.arguments(call).is_none() {
        return String::new();
    }
    joined(items(tree, call, symbol, base))
}

pub(super) fn has_shown_value(tree: &Tree, call: &Captured, symbol: Symbols) -> bool {
    let signature = symbol(call.function).and_then(|it| it.signature.as_ref());
    signature.is_some_and(|it| it.arguments.iter().any(|it| it.role == Role::Shown))
        && tree.values(call).next().is_some()
}
