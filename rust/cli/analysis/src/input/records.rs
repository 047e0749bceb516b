// SPDX-License-Identifier: MIT OR Apache-2.0

//! What each kind of record means for its task's stack.

use super::{lane::Lane, trees::whole_calls};
use crate::{
    calls::{Arguments, Remark, Visitor},
    names::{Era, Names},
    pairing::{Charge, Entry, Pairer, Plain, Stack},
};
use anyhow::{anyhow, ensure, Result};
use rftrace_file::{Cost, Space, Stream};
use rftrace_format::{
    address::caller_address,
    empty_levels::EmptyLevels,
    page::Event,
    record::{Body, Call, Outcome},
    sched::SchedRecord,
    storage::Heap,
    tree::{Added, Assembler},
};
use rustc_hash::FxHashMap;
use std::{iter, ops::RangeInclusive};

/// The most calls that a task may have open.
const MAX_DEPTH: usize = 1 << 24;

#[derive(Default)]
pub(super) struct Records {
    trees: FxHashMap<Stream, Assembler<Heap>>,
    /// After a loss, a task may be in calls from before the trace that no record has shown.
    has_loss: bool,
}

impl Records {
    /// Gives up the stream's unfinished trees.
    pub(super) fn note_loss(&mut self, stream: Stream) {
        self.trees.remove(&stream);
        self.has_loss = true;
    }

    /// Handles the event that `lane` decoded last, and then the plain calls that follow it in its
    /// page up to the time `until`. Returns the time of the last.
    pub(super) fn take(
        &mut self,
        lane: &mut Lane,
        event: &Event,
        until: u64,
        stack: &mut Stack,
        pairer: &mut Pairer<impl Visitor>,
    ) -> Result<u64> {
        let (era, last) = pairer.names.era(lane.stream.space, event.time);
        let last = last.min(pairer.costs.seek(event.time));
        let lacks_floor = |stack: &Stack| era.space == Space::KERNEL && stack.lacks_floor();
        if let (Body::Entry(call), true) = (event.body, lacks_floor(stack) && !self.has_loss) {
            let records = iter::once(event.body).chain(lane.look_ahead(event.task));
            stack.floor = Some(EmptyLevels::find(records).correct(call.depth));
        }
        if !take_call(era, event.time, event.body, lane.payload(), stack, pairer) {
            self.take_rare(lane, event.time, event.body, stack, pairer)?;
        }
        if lacks_floor(stack) {
            // The loops below would take the task's first entry without looking ahead.
            return Ok(event.time);
        }
        let (until, mut latest) = (until.min(last), event.time);
        let (names, visitor) = (&mut *pairer.names, &mut *pairer.visitor);
        if !pairer.selection.is_everything {
            lane.each_call(until, |time, body| {
                latest = time;
                take_call(era, time, body, &[], stack, pairer)
            });
        } else if era.space == Space::KERNEL {
            let cost = pairer.costs.of(stack);
            latest = take_plain::<false>(lane, (era, cost), latest..=until, stack, names, visitor);
        } else {
            let cost = Cost::default();
            latest = take_plain::<true>(lane, (era, cost), latest..=until, stack, names, visitor);
        }
        ensure!(
            stack.depth() <= MAX_DEPTH,
            "calls are nested over {MAX_DEPTH} deep"
        );
        Ok(latest)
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
                    callee: pairer.names.of_id(space, hit.function, time),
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
                    pairer.play_tree(stack, calls);
                }
            }
            Body::Open(Call { function, depth }) => {
                let named = pairer.names.of_id(space, function, time);
                let entry = Entry {
                    named,
                    time,
                    depth,
                    arguments: Arguments::Registers(&[]),
                };
                // The writer lists all the frames again when it finds more.
                let is_repeated =
                    pairer.names.has_sched_records && stack.has_backfilled(depth, named);
                match space {
                    Space::KERNEL if is_repeated => {}
                    Space::KERNEL => pairer.enter_kernel(stack, entry, true),
                    _ => pairer.enter_user(stack, entry, true),
                }
            }
            Body::Overhead(cost, cause) if !pairer.costs.is_raw => {
                stack.charge(time, Charge::Tracing(cost, cause))
            }
            Body::Sched(record) if pairer.names.has_sched_records => {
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
fn take_call(
    era: Era,
    time: u64,
    body: Body,
    registers: &[u64],
    stack: &mut Stack,
    pairer: &mut Pairer<impl Visitor>,
) -> bool {
    let (call, outcome) = match body {
        Body::Entry(Call { function, depth }) => {
            let entry = Entry {
                named: pairer.names.in_era(era, function, time),
                time,
                depth,
                arguments: Arguments::Registers(registers),
            };
            match era.space {
                Space::KERNEL => pairer.enter_kernel(stack, entry, false),
                _ => pairer.enter_user(stack, entry, false),
            }
            return true;
        }
        Body::Exit(call) => (call, Outcome::default()),
        Body::Return(call, outcome) => (call, outcome),
        _ => return false,
    };
    let named = pairer.names.in_era(era, call.function, time);
    match era.space {
        Space::KERNEL => pairer.leave_kernel(stack, Some(named), (time, call.depth), outcome),
        _ => pairer.leave_user(stack, named, time, outcome),
    }
    true
}

/// Takes events in `times` by the fast path. Returns the time of the last, or else their start.
/// As separate parameters, the references tell the compiler that they do not overlap.
#[inline(never)]
fn take_plain<const IS_USER: bool>(
    lane: &mut Lane,
    setting: (Era, Cost),
    times: RangeInclusive<u64>,
    stack: &mut Stack,
    names: &mut Names,
    visitor: &mut impl Visitor,
) -> u64 {
    let (mut latest, until) = times.into_inner();
    let Some(mut plain) = Plain::<_, IS_USER>::new(setting, stack, names, visitor) else {
        return latest;
    };
    lane.each_call(
        until,
        #[inline(always)]
        |time, body| {
            let is_taken = match body {
                Body::Entry(call) => plain.enter(time, call),
                Body::Exit(call) => plain.leave(time, call, Outcome::default()),
                Body::Return(call, outcome) => plain.leave(time, call, outcome),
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
