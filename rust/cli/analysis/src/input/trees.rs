// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `capture` tracer's trees as calls. Their durations are without the cost of tracing already.

use crate::{
    delays::{Delays, Interrupts},
    names::Names,
    pairing::Whole,
    tree::origin_by_declarations,
};
use rftrace_file::Space;
use rftrace_format::{
    account::Sleep,
    record::FunctionId,
    tree::{Entry, Tree},
};
use rustc_hash::FxHashMap;

/// The calls of a tree that was written at `time`. Folded calls count as their caller's own time.
pub(super) fn whole_calls(tree: Tree, names: &mut Names, space: Space, time: u64) -> Vec<Whole> {
    // A tree that is still open comes again when it returns.
    let Some(root) = tree.root().filter(|root| !root.is_open) else {
        return Vec::new();
    };
    let start = time.saturating_sub(root.duration);
    let (mut calls, mut places) = (Vec::<Whole>::new(), Vec::new());
    let mut functions = FxHashMap::default();
    // The entries around the current one: the depth of each, the index of the innermost call at or
    // around it, and whether it is an interrupt.
    let mut open = Vec::<(u32, usize, bool)>::new();
    for entry in tree.entries() {
        open.truncate(open.partition_point(|&(depth, ..)| depth < entry.depth()));
        let around = open.last().copied();
        let is_in_interrupt = around.is_some_and(|(.., is_interrupt)| is_interrupt);
        if let Some((_, caller, _)) = around {
            charge(&mut calls[caller], entry, is_in_interrupt);
        }
        match (entry, around) {
            (Entry::Call(call), _) => {
                let start = start.saturating_add(call.start);
                let named = names.of_id(space, call.function, start);
                functions.insert(call.function.bits(), named);
                open.push((call.depth, calls.len(), false));
                places.push(call.place);
                calls.push(Whole {
                    value: call.value,
                    arguments: tree.arguments(&call).map(Box::new),
                    omitted: call.omitted.into(),
                    is_interrupt: is_in_interrupt,
                    ..Whole::new(named, call.depth, start, call.duration)
                });
            }
            (Entry::Interrupt(it), Some((_, caller, _))) => open.push((it.depth, caller, true)),
            _ => {}
        }
    }
    let declaration = |id: FunctionId| match functions.get(&id.bits()) {
        Some(named) => (
            &*names.function(named.function).identity.name,
            names.site(named.site).signature.as_ref(),
        ),
        None => ("", None),
    };
    let origin = origin_by_declarations(&tree, declaration);
    if let Some(index) = origin.and_then(|origin| places.binary_search(&origin.place).ok()) {
        calls[index].is_origin = true;
    }
    calls
}

/// Charges `caller` with an entry that is directly inside it, or inside an interrupt that hit it.
fn charge(caller: &mut Whole, entry: Entry, is_in_interrupt: bool) {
    let mut more = Delays::default();
    match entry {
        Entry::Call(call) if is_in_interrupt => {
            if let Some(delays) = &mut caller.delays {
                delays.interrupts.time = delays.interrupts.time.saturating_sub(call.duration);
            }
        }
        Entry::Folded(folded) => {
            caller.omitted = caller.omitted.saturating_add(folded.calls);
            more.sleep = Sleep {
                blocked: folded.sleep,
                runnable: 0,
            };
        }
        Entry::Wait(wait) => more.sleep = wait.sleep,
        Entry::Interrupt(it) if !is_in_interrupt => {
            more.interrupts = Interrupts::new(it.source, it.duration);
        }
        _ => {}
    }
    if more != Delays::default() {
        caller.delays.get_or_insert_default().add(more);
    }
}
