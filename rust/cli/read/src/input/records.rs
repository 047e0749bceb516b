// SPDX-License-Identifier: MIT OR Apache-2.0

//! What each kind of record means for its task's stack.

use super::lane::Lane;
use crate::{
    calls::{Arguments, Remark, Visitor},
    names::{Named, Names},
    pairing::{Entry, Pairer, Stack, Whole},
};
use anyhow::{anyhow, ensure, Result};
use rftrace_core::{
    page::Event,
    record::{Body, Call, FunctionId, Outcome},
    storage::Heap,
    table::{caller_address, function_address},
    tree::{Added, Assembler, Tree},
};
use rftrace_file::{Space, Stream, Type};
use rustc_hash::FxHashMap;

/// The most calls that a task may have open.
const MAX_DEPTH: usize = 1 << 24;

#[derive(Default)]
pub(super) struct Records {
    trees: FxHashMap<Stream, Assembler<Heap>>,
}

impl Records {
    /// Gives up the stream's unfinished trees.
    pub(super) fn forget(&mut self, stream: Stream) {
        self.trees.remove(&stream);
    }

    /// Handles the event that `lane` decoded last.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        lane: &Lane,
        event: &Event,
        stack: &mut Stack,
        pairer: &mut Pairer<impl Visitor>,
    ) -> Result<()> {
        let (space, time) = (lane.stream.space, event.time);
        let (Call { function, depth }, outcome) = match event.body {
            Body::Entry(Call { function, depth }) => {
                let named = name(pairer.names, space, function, time);
                let entry = Entry {
                    named,
                    time,
                    depth,
                    arguments: Arguments::Registers(lane.payload()),
                };
                match space {
                    Space::KERNEL => pairer.enter_kernel(stack, entry),
                    _ => pairer.enter_user(stack, entry, false),
                }
                ensure!(
                    stack.depth() <= MAX_DEPTH,
                    "calls are nested over {MAX_DEPTH} deep"
                );
                return Ok(());
            }
            Body::Exit(call) => (call, Outcome::default()),
            Body::Return(call, outcome) => (call, outcome),
            body => return self.take_rare(lane, time, body, stack, pairer),
        };
        let named = name(pairer.names, space, function, time);
        match space {
            Space::KERNEL => pairer.leave_kernel(stack, Some(named), (time, depth), outcome),
            _ => pairer.leave_user(stack, named, time, outcome),
        }
        Ok(())
    }

    #[inline(never)]
    fn take_rare(
        &mut self,
        lane: &Lane,
        time: u64,
        body: Body,
        stack: &mut Stack,
        pairer: &mut Pairer<impl Visitor>,
    ) -> Result<()> {
        let (space, payload) = (lane.stream.space, lane.payload());
        // A call can be a function's last instruction, and its return address in the next one.
        let caller =
            |names: &mut Names, address: u64| names.at(space, address.saturating_sub(1), time);
        match body {
            Body::Function(hit) => {
                let remark = Remark::Hit {
                    callee: name(pairer.names, space, hit.function, time),
                    caller: caller_address(hit.caller).map(|it| caller(pairer.names, it)),
                    arguments: Arguments::Registers(payload),
                };
                pairer.remark(stack, time, remark);
            }
            Body::Marker(_, length) => {
                let bytes = payload.iter().flat_map(|word| word.to_le_bytes());
                let bytes: Vec<_> = bytes.take(length.into()).collect();
                pairer.remark(
                    stack,
                    time,
                    Remark::Marker(String::from_utf8_lossy(&bytes).trim_end()),
                );
            }
            Body::Stack(_) => {
                let callers: Vec<_> = payload.iter().map(|&it| caller(pairer.names, it)).collect();
                pairer.remark(stack, time, Remark::Stack(&callers));
            }
            Body::Skipped(calls) => pairer.remark(stack, time, Remark::Skipped(calls)),
            Body::TreePart(part) => {
                let assembler = self.trees.entry(lane.stream).or_default();
                let added = assembler
                    .add(part, payload)
                    .map_err(|_| anyhow!("out of memory"))?;
                if added == Added::Whole {
                    let calls = whole_calls(assembler.tree(), pairer.names, space, time);
                    pairer.play(stack, &calls);
                }
            }
            Body::Open(Call { function, depth }) if space == Space::KERNEL => {
                let named = name(pairer.names, space, function, time);
                pairer.inherit_kernel(stack, named, time, depth);
            }
            Body::Open(Call { function, depth }) => {
                let named = name(pairer.names, space, function, time);
                let entry = Entry {
                    named,
                    time,
                    depth,
                    arguments: Arguments::Registers(&[]),
                };
                pairer.enter_user(stack, entry, true);
            }
            _ => {}
        }
        Ok(())
    }
}

#[inline(always)]
fn name(names: &mut Names, space: Space, id: FunctionId, time: u64) -> Named {
    let address = match space {
        Space::KERNEL => function_address(id),
        _ => id.bits().into(),
    };
    names.at(space, address, time)
}

/// The calls of a tree that was written at `time`.
fn whole_calls(tree: Tree, names: &mut Names, space: Space, time: u64) -> Vec<Whole> {
    let start = time.saturating_sub(tree.root().map_or(0, |root| root.duration));
    let mut void = rustc_hash::FxHashSet::default();
    let mut calls = Vec::new();
    for call in tree.calls() {
        let start = start.saturating_add(call.start);
        let named = name(names, space, call.function, start);
        if names
            .site(named.site)
            .signature
            .as_ref()
            .is_some_and(|it| it.result == Type::Void)
        {
            void.insert(call.function.bits());
        }
        calls.push(Whole {
            named,
            depth: call.depth,
            start,
            duration: call.duration,
            value: call.value,
            arguments: tree.arguments(&call),
            omitted: call.omitted,
            is_origin: false,
        });
    }
    let is_void = |id: FunctionId| void.contains(&id.bits());
    let origin = tree
        .origin(is_void)
        .filter(|origin| !is_void(origin.function));
    if let Some(index) = origin.and_then(|origin| tree.calls().position(|call| call == origin)) {
        calls[index].is_origin = true;
    }
    calls
}
