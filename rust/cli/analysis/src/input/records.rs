// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`RecordHandler`] applies each kind of record to its task's stack.

use super::{
    stream::StreamCursor,
    trees::{calls_of_tree, waits_of_tree},
};
use crate::{
    calls::{Arguments, InstantEvent, Visitor},
    names::{LoadEpoch, Names},
    pairing::{CapturedTree, Charge, Entry, Exit, FastPath, Pairer, Stack},
    values::Recorded,
    waits::WaitCause,
};
use anyhow::{anyhow, ensure, Result};
use rftrace_file::{Cost, Space, Stream};
use rftrace_format::{
    empty_levels::EmptyLevels,
    page::Event,
    record::{Body, Call, Outcome, ReturnAddress},
    sched::SchedRecord,
    storage::Heap,
    tree::{Added, Assembler},
};
use rustc_hash::FxHashMap;
use std::{iter, ops::RangeInclusive};

/// The most calls that a task may have open.
const MAX_DEPTH: usize = 1 << 24;

#[derive(Default)]
pub(super) struct RecordHandler {
    trees: FxHashMap<Stream, Assembler<Heap>>,
    /// After a loss, a task may be in calls from before the trace that no record has shown.
    has_loss: bool,
}

impl RecordHandler {
    /// Gives up the stream's unfinished trees.
    pub(super) fn note_loss(&mut self, stream: Stream) {
        self.trees.remove(&stream);
        self.has_loss = true;
    }

    /// Handles `event`, which `cursor` decoded last, and then the entries and exits that follow it
    /// in its page, up to the time `until`. Returns the time of the last.
    pub(super) fn handle(
        &mut self,
        cursor: &mut StreamCursor,
        event: &Event,
        until: u64,
        stack: &mut Stack,
        pairer: &mut Pairer<impl Visitor>,
    ) -> Result<u64> {
        let (epoch, last) = pairer.names.epoch(cursor.stream.space, event.time);
        let last = last.min(pairer.costs.seek(event.time));
        let lacks_base_depth =
            |stack: &Stack| epoch.space == Space::KERNEL && stack.lacks_base_depth();
        if let (Body::Entry(call), true) = (event.body, lacks_base_depth(stack) && !self.has_loss) {
            let records = iter::once(event.body).chain(cursor.look_ahead(event.task));
            stack.base_depth = Some(EmptyLevels::find(records).correct(call.depth));
        }
        if !handle_call(
            epoch,
            event.time,
            event.body,
            (cursor.payload(), cursor.return_address()),
            stack,
            pairer,
        ) {
            self.handle_other(cursor, event.time, event.body, stack, pairer)?;
        }
        if lacks_base_depth(stack) || !stack.values.is_empty() {
            // The loops below would take the task's next entry without looking ahead, or for its values.
            return Ok(event.time);
        }
        let (until, mut latest) = (until.min(last), event.time);
        let (names, visitor) = (&mut *pairer.names, &mut *pairer.visitor);
        if !pairer.selection.is_everything || pairer.ignores_durations {
            cursor.each_call(until, |time, body| {
                latest = time;
                handle_call(epoch, time, body, (&[], None), stack, pairer)
            });
        } else if epoch.space == Space::KERNEL {
            let cost = pairer.costs.of(stack);
            latest =
                handle_fast::<false>(cursor, epoch, cost, latest..=until, stack, names, visitor);
        } else {
            let cost = Cost::default();
            latest =
                handle_fast::<true>(cursor, epoch, cost, latest..=until, stack, names, visitor);
        }
        ensure!(
            stack.depth() <= MAX_DEPTH,
            "calls are nested over {MAX_DEPTH} deep"
        );
        Ok(latest)
    }

    #[inline(never)]
    fn handle_other<V: Visitor>(
        &mut self,
        cursor: &StreamCursor,
        time: u64,
        body: Body,
        stack: &mut Stack,
        pairer: &mut Pairer<V>,
    ) -> Result<()> {
        let (space, payload) = (cursor.stream.space, cursor.payload());
        // A call can be a function's last instruction, and its return address in the next one.
        let caller =
            |names: &mut Names, address: u64| names.at(space, address.saturating_sub(1), time);
        match body {
            Body::Function(call) => {
                let return_address = pairer.names.text_base.caller_address(call.caller);
                let values = stack
                    .values
                    .take_function(call.function)
                    .unwrap_or_default();
                let fetched = (
                    Recorded {
                        registers: payload,
                        values: &values,
                    },
                    time,
                );
                let instant = InstantEvent::Function {
                    callee: pairer.names.of_id(space, call.function, time),
                    caller: return_address.map(|it| caller(pairer.names, it)),
                    arguments: Arguments::of(&fetched),
                };
                pairer.instant_event(stack, time, instant);
            }
            Body::Marker(_, length) => {
                let bytes = payload.iter().flat_map(|word| word.to_le_bytes());
                let bytes: Vec<_> = bytes.take(length.into()).collect();
                pairer.instant_event(
                    stack,
                    time,
                    InstantEvent::Marker(String::from_utf8_lossy(&bytes).trim_end()),
                );
            }
            Body::Stack(_) => {
                let callers: Vec<_> = payload.iter().map(|&it| caller(pairer.names, it)).collect();
                pairer.instant_event(stack, time, InstantEvent::Stack(&callers));
            }
            Body::Callers(_) => {
                let callers = payload.iter().map(|&it| caller(pairer.names, it));
                stack.expect_call(time, callers.collect());
            }
            Body::TraceEvent(_, id) => {
                let name = format!("{}:{}", id.system(), id.name());
                pairer.instant_event(stack, time, InstantEvent::Marker(&name));
            }
            Body::Values(call) => stack.values.add(call, payload),
            Body::Skipped(calls) => pairer.instant_event(stack, time, InstantEvent::Skipped(calls)),
            Body::TreePart(part) => {
                let assembler = self.trees.entry(cursor.stream).or_default();
                let added = assembler
                    .add(part, payload)
                    .map_err(|_| anyhow!("out of memory"))?;
                if added == Added::Whole {
                    let tree = assembler.tree();
                    let calls = calls_of_tree(tree, pairer.names, space, time);
                    pairer.add_tree(
                        stack,
                        CapturedTree {
                            id: tree.call_id(),
                            calls,
                            waits: waits_of_tree::<V>(tree, time),
                        },
                    );
                }
            }
            Body::Open(Call { function, depth }) => {
                let func = pairer.names.of_id(space, function, time);
                let entry = Entry {
                    func,
                    time,
                    depth,
                    arguments: Arguments::Registers(&[]),
                };
                // The writer lists all the frames again when it finds more.
                let is_repeated = pairer.names.has_time_parts && stack.has_backfilled(depth, func);
                match space {
                    Space::KERNEL if is_repeated => {}
                    Space::KERNEL => pairer.enter_kernel(stack, entry, true),
                    _ => pairer.enter_user(stack, entry, true),
                }
            }
            Body::Overhead(cost, cause) if !pairer.costs.is_raw => {
                stack.charge(time, Charge::Tracing(cost, cause))
            }
            Body::Sleep(sleep) if pairer.names.knows_sleep_parts() => {
                stack.charge(time, Charge::sleep(sleep, WaitCause::default()));
            }
            Body::MissedReturn(call) => {
                let func = pairer.names.of_id(space, call.function, time);
                pairer.miss_return(stack, func);
            }
            Body::Sched(record) if pairer.names.has_time_parts => {
                let charge = match record {
                    SchedRecord::InterruptEntry(source) => Charge::InterruptEntry(source),
                    SchedRecord::InterruptExit(source) => Charge::InterruptExit(source),
                    // Traced calls inside it have been counted already.
                    SchedRecord::Nmi(duration) => {
                        Charge::Nmi(duration.min(time.saturating_sub(stack.now)))
                    }
                    _ => return Ok(()),
                };
                stack.charge(time, charge);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Handles an entry or a return. Gives `false` for any other event.
#[inline(never)]
fn handle_call(
    epoch: LoadEpoch,
    time: u64,
    body: Body,
    (registers, from): (&[u64], Option<ReturnAddress>),
    stack: &mut Stack,
    pairer: &mut Pairer<impl Visitor>,
) -> bool {
    let (call, outcome) = match body {
        Body::Entry(call @ Call { function, depth }) => {
            let values = stack.values.take(call).unwrap_or_default();
            let fetched = (
                Recorded {
                    registers,
                    values: &values,
                },
                time,
            );
            let mut func = pairer.names.in_epoch(epoch, function, time);
            if let Some(from) = from {
                func =
                    (pairer.names).called(func, from, stack.kernel_top().map(|it| it.func), time);
            }
            let entry = Entry {
                func,
                time,
                depth,
                arguments: Arguments::of(&fetched),
            };
            match epoch.space {
                Space::KERNEL => pairer.enter_kernel(stack, entry, false),
                _ => pairer.enter_user(stack, entry, false),
            }
            return true;
        }
        Body::Exit(call) => (call, Outcome::default()),
        Body::Return(call, outcome) => (call, outcome),
        _ => return false,
    };
    let mut func = pairer.names.in_epoch(epoch, call.function, time);
    if let Some(from) = from {
        func = pairer.names.called(func, from, None, time);
    }
    match epoch.space {
        Space::KERNEL => pairer.leave_kernel(
            stack,
            Exit {
                func: Some(func),
                time,
                depth: call.depth,
                outcome,
            },
        ),
        _ => {
            let fetched_result = stack.values.take(call);
            pairer.leave_user(stack, func, time, outcome, fetched_result);
        }
    }
    true
}

/// Handles events in `times` on the fast path. Returns the time of the last, or else the start of
/// `times`. The references are separate parameters so that the compiler knows that they do not
/// alias.
#[inline(never)]
fn handle_fast<const IS_USER: bool>(
    cursor: &mut StreamCursor,
    epoch: LoadEpoch,
    cost: Cost,
    times: RangeInclusive<u64>,
    stack: &mut Stack,
    names: &mut Names,
    visitor: &mut impl Visitor,
) -> u64 {
    let (mut latest, until) = times.into_inner();
    let Some(mut fast_path) = FastPath::<_, IS_USER>::new(epoch, cost, stack, names, visitor)
    else {
        return latest;
    };
    cursor.each_call(
        until,
        #[inline(always)]
        |time, body| {
            let is_taken = match body {
                Body::Entry(call) => fast_path.enter(time, call),
                Body::Exit(call) => fast_path.leave(time, call, Outcome::default()),
                Body::Return(call, outcome) => fast_path.leave(time, call, outcome),
                _ => false,
            };
            if is_taken {
                latest = time;
            }
            is_taken
        },
    );
    latest
}
