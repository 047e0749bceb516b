// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `capture` tracer's trees as calls. Their durations are without the cost of tracing already.

use crate::{
    calls::{EndReason, Visitor},
    delays::{Delays, Interrupts},
    names::Names,
    pairing::CompletedCall,
    schedule::TreeWait,
    tree::origin_by_declarations,
    waits::WaitCause,
};
use rftrace_file::Space;
use rftrace_format::{
    account::Sleep,
    record::FunctionId,
    tree::{Entry, Tree, Wait},
};
use rustc_hash::FxHashMap;

/// A call or an interrupt around the current entry of a tree.
#[derive(Clone, Copy)]
struct Enclosing {
    depth: u32,
    /// The index of the call itself, or of the one that the interrupt hit.
    caller: usize,
    is_interrupt: bool,
}

/// The calls of a tree that was written at `time`. Folded calls count as their caller's own time.
pub(super) fn calls_of_tree(
    tree: Tree,
    names: &mut Names,
    space: Space,
    time: u64,
) -> Vec<CompletedCall> {
    let Some(root) = tree.root() else {
        return Vec::new();
    };
    let start = time.saturating_sub(root.duration);
    let (mut calls, mut places) = (Vec::<CompletedCall>::new(), Vec::new());
    let mut functions = FxHashMap::default();
    let mut open = Vec::<Enclosing>::new();
    for entry in tree.entries() {
        open.truncate(open.partition_point(|it| it.depth < entry.depth()));
        let around = open.last().copied();
        let is_in_interrupt = around.is_some_and(|it| it.is_interrupt);
        if let Some(around) = around {
            let cause = |wait: &Wait| cause_of(tree, wait, names, start);
            charge(&mut calls[around.caller], entry, is_in_interrupt, cause);
        }
        match (entry, around) {
            (Entry::Call(call), _) => {
                let start = start.saturating_add(call.start);
                let mut func = names.of_id(space, call.function, start);
                if let Some(from) = tree.return_address(&call) {
                    func = names.called(func, from, around.map(|it| calls[it.caller].func), start);
                }
                functions.insert(call.function.bits(), func);
                open.push(Enclosing {
                    depth: call.depth,
                    caller: calls.len(),
                    is_interrupt: false,
                });
                places.push(call.place);
                calls.push(CompletedCall {
                    reason: if call.is_open {
                        EndReason::Lost
                    } else {
                        EndReason::Returned
                    },
                    value: call.value,
                    arguments: tree.arguments(&call).map(Box::new),
                    values: Some(tree.values(&call).collect()),
                    omitted: call.omitted.into(),
                    is_interrupt: is_in_interrupt,
                    ..CompletedCall::new(func, call.depth, start, call.duration)
                });
            }
            (Entry::Interrupt(it), Some(around)) => open.push(Enclosing {
                depth: it.depth,
                is_interrupt: true,
                ..around
            }),
            _ => {}
        }
    }
    let declaration = |id: FunctionId| match functions.get(&id.bits()) {
        Some(func) => (
            &*names.function(func.function).identity.name,
            names.site(func.site).signature.as_ref(),
        ),
        None => ("", None),
    };
    let origin = origin_by_declarations(&tree, declaration);
    if let Some(index) = origin.and_then(|origin| places.binary_search(&origin.place).ok()) {
        calls[index].is_origin = true;
    }
    calls
}

/// The cause of a wait in a tree whose root began at `start`.
fn cause_of(tree: Tree, wait: &Wait, names: &mut Names, start: u64) -> WaitCause {
    let woken = start.saturating_add(wait.start.saturating_add(wait.sleep.blocked));
    WaitCause::read(tree.cause_of(wait), names, woken)
}

/// Charges `caller` with an entry that is directly inside it, or inside an interrupt that hit it.
fn charge(
    caller: &mut CompletedCall,
    entry: Entry,
    is_in_interrupt: bool,
    cause: impl FnOnce(&Wait) -> WaitCause,
) {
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
        Entry::Wait(wait) => more = Delays::of_wait(wait.sleep, cause(&wait)),
        Entry::Interrupt(it) if !is_in_interrupt => {
            more.interrupts = Interrupts::new(it.source, it.duration);
        }
        _ => {}
    }
    if more != Delays::default() {
        caller.delays.get_or_insert_default().add(&more);
    }
}

/// The waits of a tree that was written at `time`, if `V` wants them.
pub(super) fn waits_of_tree<V: Visitor>(tree: Tree, time: u64) -> Vec<TreeWait> {
    let Some(root) = tree.root().filter(|_| V::NEEDS_SCHED) else {
        return Vec::new();
    };
    let waits = tree.entries().filter_map(|entry| match entry {
        Entry::Wait(wait) => Some(TreeWait {
            start: (time.saturating_sub(root.duration)).saturating_add(wait.start),
            sleep: wait.sleep,
            is_open: wait.is_open,
        }),
        _ => None,
    });
    waits.collect()
}
