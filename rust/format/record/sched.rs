// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The layout of the scheduler probe's records.

use super::{long_header, Call, PREFIX_WORDS};
use crate::{
    sched::{Interrupt, RunState, SchedRecord, TaskChange, TaskIds},
    tree::{Cell, CELL_WORDS},
    wait::WAKER_WORDS,
};

const KIND_SWITCH_OUT: u8 = 33;
const KIND_SWITCH_IN: u8 = 34;
const KIND_WAKEUP: u8 = 35;
const KIND_INTERRUPT_ENTRY: u8 = 36;
const KIND_INTERRUPT_EXIT: u8 = 37;
const KIND_NMI: u8 = 38;
const KIND_TASK: u8 = 39;
const KIND_TASK_STACK: u8 = 40;
const KIND_UNRETURNED: u8 = 42;
const KIND_HOLDER: u8 = 43;

/// Encodes [`Body::Sched`](super::Body::Sched) in `buffer`. There is no payload.
#[inline(always)]
pub fn sched(record: SchedRecord, buffer: &mut [u64; 4]) -> &[u64] {
    let local = |ids: TaskIds| Some(pair(ids.local_thread, ids.local_process));
    let (kind, second, third) = match record {
        SchedRecord::SwitchOut { state, depth, next } => {
            let low = state as u32 | (depth << 8);
            (KIND_SWITCH_OUT, pair(low, next), None)
        }
        SchedRecord::SwitchIn(ids) => (KIND_SWITCH_IN, ids.process.into(), local(ids)),
        SchedRecord::Wakeup {
            woken,
            in_interrupt,
        } => (KIND_WAKEUP, pair(woken, in_interrupt.into()), None),
        SchedRecord::InterruptEntry(source) => (KIND_INTERRUPT_ENTRY, source.bits().into(), None),
        SchedRecord::InterruptExit(source) => (KIND_INTERRUPT_EXIT, source.bits().into(), None),
        SchedRecord::Nmi(duration) => (KIND_NMI, duration, None),
        SchedRecord::Holder => (KIND_HOLDER, 0, None),
        SchedRecord::Task(change, ids) => (KIND_TASK, pair(ids.process, change as u32), local(ids)),
        SchedRecord::Stack { state, is_last } => {
            (KIND_TASK_STACK, pair(state as u32, is_last.into()), None)
        }
        SchedRecord::Unreturned {
            call,
            duration,
            overhead,
        } => {
            *buffer = [
                long_header(KIND_UNRETURNED, 4, false),
                call.encode(0),
                duration,
                overhead,
            ];
            return buffer;
        }
    };
    let length = if third.is_some() { 3 } else { 2 };
    *buffer = [
        long_header(kind, length, false),
        second,
        third.unwrap_or(0),
        0,
    ];
    buffer.get(..length.into()).unwrap_or_default()
}

/// The start of a [`SchedRecord::Stack`] with this many `functions`.
#[inline]
pub fn task_stack_prefix(state: RunState, is_last: bool, functions: u16) -> [u64; PREFIX_WORDS] {
    let length = functions.wrapping_add(PREFIX_WORDS as u16);
    [
        long_header(KIND_TASK_STACK, length, false),
        pair(state as u32, is_last.into()),
    ]
}

/// A [`SchedRecord::Wakeup`] with its waker.
#[inline(always)]
pub fn wakeup(
    woken: u32,
    in_interrupt: bool,
    waker: &[u64; WAKER_WORDS],
) -> [u64; PREFIX_WORDS + WAKER_WORDS] {
    let mut words = [0; PREFIX_WORDS + WAKER_WORDS];
    let [first, second, payload @ ..] = &mut words;
    *first = long_header(KIND_WAKEUP, (PREFIX_WORDS + WAKER_WORDS) as u16, false);
    (*second, *payload) = (pair(woken, in_interrupt.into()), *waker);
    words
}

/// A [`SchedRecord::Holder`] with its cell.
#[inline(always)]
pub fn holder(Cell([a, b, c, d]): Cell) -> [u64; PREFIX_WORDS + CELL_WORDS] {
    let first = long_header(KIND_HOLDER, (PREFIX_WORDS + CELL_WORDS) as u16, false);
    [first, 0, a, b, c, d]
}

/// Whether [`decode`] knows the kind.
pub(super) fn has_kind(kind: u8) -> bool {
    (KIND_SWITCH_OUT..=KIND_TASK_STACK).contains(&kind)
        || matches!(kind, KIND_UNRETURNED | KIND_HOLDER)
}

/// Decodes the words that follow a record's first.
pub(super) fn decode(kind: u8, words: &[u64]) -> Option<SchedRecord> {
    let &second = words.first()?;
    let (low, high) = (second as u32, (second >> 32) as u32);
    let ids = || {
        words.get(1).map(|&local| TaskIds {
            process: low,
            local_thread: local as u32,
            local_process: (local >> 32) as u32,
        })
    };
    Some(match kind {
        KIND_SWITCH_OUT => SchedRecord::SwitchOut {
            state: RunState::from_number(low as u8),
            depth: low >> 8,
            next: high,
        },
        KIND_SWITCH_IN => SchedRecord::SwitchIn(ids()?),
        KIND_WAKEUP => SchedRecord::Wakeup {
            woken: low,
            in_interrupt: high & 1 != 0,
        },
        KIND_INTERRUPT_ENTRY => SchedRecord::InterruptEntry(Interrupt::from_bits(low)),
        KIND_INTERRUPT_EXIT => SchedRecord::InterruptExit(Interrupt::from_bits(low)),
        KIND_NMI => SchedRecord::Nmi(second),
        KIND_HOLDER => SchedRecord::Holder,
        KIND_TASK => {
            let change = match high {
                1 => TaskChange::Fork,
                2 => TaskChange::Exec,
                3 => TaskChange::Rename,
                _ => TaskChange::Present,
            };
            SchedRecord::Task(change, ids()?)
        }
        KIND_UNRETURNED => SchedRecord::Unreturned {
            call: Call::decode(second),
            duration: *words.get(1)?,
            overhead: *words.get(2)?,
        },
        _ => SchedRecord::Stack {
            state: RunState::from_number(low as u8),
            is_last: high & 1 != 0,
        },
    })
}

#[inline(always)]
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | (u64::from(high) << 32)
}
