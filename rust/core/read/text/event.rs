// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text of trace events, as the `TP_printk` of each class has it.
//!
//! ```text
//! sched_waking: comm=cat pid=112 prio=120 target_cpu=001
//! softirq_entry: vec=9 [action=RCU]
//! ```

use super::{name_with_module, Names, Output};
use core::fmt::Write;
use rftrace_format::{
    event::{EventId, Fields, TaskFields, IRQ_NAME_WORDS},
    sched::SOFTIRQS,
};

/// Prints the name and the fields of an event that happened at `time`, without a newline.
pub(super) fn print(
    out: &mut Output<'_>,
    id: EventId,
    payload: &[u64],
    time: u64,
    names: &mut impl Names,
) {
    out.bytes(id.name().as_bytes());
    out.bytes(b": ");
    // The decoder has checked the payload's length.
    let Some(fields) = Fields::decode(id.class(), payload) else {
        return;
    };
    // An `Output` never fails.
    let _ = match fields {
        Fields::Switch { prev, state, next } => {
            task(out, "prev_", &prev);
            let _ = write!(out, " prev_state={} ==> ", state.letters());
            return task(out, "next_", &next);
        }
        Fields::Wakeup {
            task: woken,
            target_cpu,
        } => {
            task(out, "", &woken);
            write!(out, " target_cpu={target_cpu:03}")
        }
        Fields::IrqEntry { irq, name } => {
            let _ = write!(out, "irq={irq} name=");
            return string(out, &name);
        }
        Fields::IrqExit { irq, is_handled } => {
            let result = if is_handled { "handled" } else { "unhandled" };
            write!(out, "irq={irq} ret={result}")
        }
        Fields::Softirq(number) => match SOFTIRQS.get(number as usize) {
            Some(action) => write!(out, "vec={number} [action={action}]"),
            None => write!(out, "vec={number} [action={number:#x}]"),
        },
        Fields::Vector(number) => write!(out, "vector={number}"),
        Fields::Nmi {
            handler,
            nanoseconds,
            handled,
        } => {
            let name = names.name(handler, time);
            name_with_module(out, name.symbol, name.module);
            write!(out, "() delta_ns: {nanoseconds} handled: {handled}")
        }
    };
}

fn task(out: &mut Output<'_>, prefix: &str, task: &TaskFields) {
    let _ = write!(out, "{prefix}comm=");
    string(out, &task.name);
    let _ = write!(
        out,
        " {prefix}pid={} {prefix}prio={}",
        task.pid, task.priority
    );
}

/// Prints the bytes of `words`, up to the first zero.
fn string(out: &mut Output<'_>, words: &[u64]) {
    let mut bytes = [0; 8 * IRQ_NAME_WORDS];
    for (chunk, word) in bytes.chunks_exact_mut(8).zip(words) {
        chunk.copy_from_slice(&word.to_le_bytes());
    }
    out.escaped(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
}
