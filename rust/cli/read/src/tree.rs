// SPDX-License-Identifier: MIT OR Apache-2.0

//! Prints a tree that the `capture` tracer kept.

use crate::{
    outline::{Layout, Line, Outline},
    show::{counted, escaped},
    values,
};
use rftrace_core::{
    glob,
    record::FunctionId,
    table::function_address,
    tree::{Captured, Tree},
};
use rftrace_file::{Signature, Symbol, Type};
use std::io::{self, Write};

/// A call matters if it took this share of the root's time.
const NOTABLE_SHARE: u64 = 10;

/// Bookkeeping that is everywhere and explains nothing.
const NOISE: [&str; 14] = [
    "_raw_*lock*",
    "*rcu_read_*lock*",
    "rcu_all_qs",
    "rcu_is_watching",
    "__cond_resched",
    "__might_*",
    "preempt_count_*",
    "mutex_lock",
    "mutex_unlock",
    "down_read",
    "up_read",
    "down_write",
    "up_write",
    "__local_bh_*",
];

/// How to print a tree.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Whether to use a terminal's colours.
    pub colour: bool,
    /// Whether to fold repeats, and to open only the calls that lead to the error or took the time.
    pub folds_noise: bool,
    /// Whether the tree is about its root's error, and not about its duration.
    pub marks_origin: bool,
}

/// Where the root's error seems to have arisen. Types tell two kinds of call that only pass an
/// error on: a `void` one, and a leaf that takes a pointer and repeats the `ERR_PTR` of the call
/// before it, as `link_path_walk` does.
pub fn origin<'a>(
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
) -> Option<Captured> {
    origin_by_types(tree, |id| symbol(id)?.signature.as_ref())
}

pub(crate) fn origin_by_types<'a>(
    tree: &Tree,
    signature: impl Fn(FunctionId) -> Option<&'a Signature>,
) -> Option<Captured> {
    let returns = |id, kind| signature(id).is_some_and(|it| it.result == kind);
    let takes_pointer = |id| {
        signature(id).is_some_and(|it| it.parameters.iter().any(|it| it.kind == Type::Pointer))
    };
    let errno = tree.root()?.errno();

    // The latest call at each depth, down to the current one's.
    let (mut latest, mut relays) = (Vec::<Captured>::new(), Vec::new());
    let mut calls = tree.calls().peekable();
    while let Some(call) = calls.next() {
        let place = latest.partition_point(|it| it.depth < call.depth);
        let before = latest
            .get(place)
            .filter(|it| it.depth == call.depth && it.errno() == errno);
        let is_leaf = calls.peek().is_none_or(|next| next.depth <= call.depth);
        let repeats = is_leaf && call.errno() == errno && takes_pointer(call.function);
        if repeats && before.is_some_and(|it| returns(it.function, Type::Pointer)) {
            relays.push(call.function);
        }
        latest.truncate(place);
        latest.push(call);
    }
    let origin = tree.origin(|id| returns(id, Type::Void) || relays.contains(&id));
    origin.filter(|it| !returns(it.function, Type::Void))
}

/// Prints `tree`, with the names and types that `symbol` gives.
pub fn print<'a>(
    out: &mut dyn Write,
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
    style: Style,
) -> io::Result<()> {
    let signature = |id| symbol(id).and_then(|symbol| symbol.signature.as_ref());
    let origin = origin(tree, symbol).filter(|_| style.marks_origin);
    let value = |call: &Captured| values::result(call.value?, signature(call.function));
    let line = |call: &Captured| {
        let address = || format!("{:#x}", function_address(call.function));
        let name = symbol(call.function).map_or_else(address, |it| escaped(&it.name).into());
        Line {
            level: call.depth,
            name: Some(name.into()),
            ..Line::default()
        }
    };

    let calls: Vec<_> = tree.calls().collect();
    let Some(root) = calls.first() else {
        return Ok(());
    };
    let root_error = value(root).filter(|value| value.is_error && style.marks_origin);
    let matters = |inside: &[Captured]| match &root_error {
        Some(error) => {
            value(&inside[0]).as_ref() == Some(error)
                || origin.is_some_and(|it| inside.contains(&it))
        }
        None => inside[0].duration >= root.duration / NOTABLE_SHARE,
    };
    let is_noise = |name: &str| {
        NOISE
            .iter()
            .any(|it| glob::matches(it.as_bytes(), name.as_bytes()))
    };

    let layout = Layout {
        has_colour: style.colour,
        folds_repeats: style.folds_noise,
        ..Layout::default()
    };
    let mut outline = Outline::new(layout);
    let mut open: Vec<(&Captured, usize)> = Vec::new();
    let mut rest = &calls[..];
    loop {
        let has_ended =
            |(call, _): &(&Captured, _)| rest.first().is_none_or(|it| it.depth <= call.depth);
        if let Some((call, folded)) = open.last().copied().filter(has_ended) {
            let mut line = line(call);
            if folded > 0 {
                line.comments
                    .push(format!("{} inside", counted(folded as u64, "call")));
            }
            if call.omitted > 0 {
                line.comments.push(format!(
                    "{} not recorded",
                    counted(call.omitted.into(), "call")
                ));
            }
            let is_origin = origin == Some(*call);
            outline.close(Line {
                value: value(call),
                duration: Some(call.duration),
                is_origin,
                ..line
            });
            open.pop();
            continue;
        }
        let Some((call, after)) = rest.split_first() else {
            break;
        };
        let inside = after.iter().take_while(|it| it.depth > call.depth).count();
        let is_folded = style.folds_noise && !open.is_empty() && !matters(&rest[..=inside]);
        let folded = if is_folded { inside } else { 0 };
        rest = &after[folded..];
        let line = line(call);
        if !(is_folded && line.name.as_deref().is_some_and(is_noise)) {
            let registers = tree.arguments(call);
            let arguments = registers.map(|all| values::arguments(&all, signature(call.function)));
            outline.open(Line {
                arguments: arguments.unwrap_or_default(),
                ..line
            });
            open.push((call, folded));
        }
    }
    outline.flush();
    out.write_all(outline.text.as_bytes())
}
