// SPDX-License-Identifier: GPL-2.0-only

//! Proving where a call's registers lie, on kernels that pass them to no graph callback.
//!
//! A return event is a local variable of the one function that `return_to_handler` calls, so the
//! result that this has saved lies at a fixed distance above it. Test calls measure that distance:
//! exactly one word must hold the result in all of them. They also check that
//! `shim/graph_registers.c` finds their arguments.

use super::ops::Ops;
use crate::{
    bindings::{self, fgraph_ops, rftrace_findings},
    hooks::ftrace::{self, Call, Sites},
    symbols::Kallsyms,
};
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use kernel::prelude::*;
use rftrace_core::config::features::{KernelFeatures, Support};

/// Whether return callbacks are passed the result.
pub(super) const IS_VALUE_PASSED: bool =
    bindings::RFTRACE_VALUE_IS_IN_EVENT || bindings::RFTRACE_GRAPH_PASSES_REGISTERS;

/// Which aligned word from a return event is the result, or 0. The first is the event's own.
static VALUE_WORD: AtomicU8 = AtomicU8::new(0);

static ARE_ARGUMENTS_PROVED: AtomicBool = AtomicBool::new(false);

/// The [`Support`] of whatever is not proved, by the latest test. What was proved stays so.
static OBSTACLE: AtomicU8 = AtomicU8::new(Support::Untested as u8);

/// Which aligned word from a return event is the result, if that has been proved.
#[inline(always)]
pub(super) fn value_word() -> Option<usize> {
    Some(VALUE_WORD.load(Ordering::Relaxed).into()).filter(|&word| word != 0)
}

/// What is known so far.
pub fn features() -> KernelFeatures {
    let obstacle = Support::ALL[usize::from(OBSTACLE.load(Ordering::Acquire))];
    let support = |is_available| {
        if is_available {
            Support::Available
        } else {
            obstacle
        }
    };
    let has_arguments = ARE_ARGUMENTS_PROVED.load(Ordering::Relaxed);
    KernelFeatures {
        return_values: support(IS_VALUE_PASSED || value_word().is_some()),
        graph_arguments: support(bindings::RFTRACE_GRAPH_PASSES_REGISTERS || has_arguments),
    }
}

/// [`test_features`], unless another graph tracer is running. fgraph would report the test calls'
/// returns to that one too, if it has the first index.
pub fn test_features_if_alone(symbols: &Kallsyms) {
    if !super::has_users() {
        test_features(symbols);
    }
}

/// Makes the test calls, if this kernel needs them. It waits for several grace periods.
pub fn test_features(symbols: &Kallsyms) {
    if bindings::RFTRACE_GRAPH_PASSES_REGISTERS {
        return;
    }
    let obstacle = match call_on_each_path(symbols) {
        Ok(findings) if findings.was_reported => {
            if findings.value_words.is_power_of_two() {
                VALUE_WORD.store(
                    findings.value_words.trailing_zeros() as u8,
                    Ordering::Relaxed,
                );
            }
            ARE_ARGUMENTS_PROVED.fetch_or(findings.has_arguments, Ordering::Relaxed);
            Support::NotFound
        }
        Ok(_) => Support::NotCalled,
        Err(_) => Support::NotRegistered,
    };
    // Pairs with `features`, which must not see `NotFound` without what was found.
    OBSTACLE.store(obstacle as u8, Ordering::Release);
}

/// Only shares the test calls' site.
struct Bystander;

impl ftrace::Handler for Bystander {
    fn call(&self, _: Call<'_>) {}
}

fn call_on_each_path(symbols: &Kallsyms) -> Result<rftrace_findings> {
    // SAFETY: `Kallsyms` shows that the lookup is bound.
    let site = [unsafe { bindings::rftrace_test_call_site() } as u64];
    let sites = Sites::Only(&site);
    let mut findings = rftrace_findings {
        value_words: !1,
        has_arguments: true,
        was_reported: true,
    };
    // SAFETY: The lookup is bound, and the function keeps the pointer only while it runs.
    let mut make_calls = || unsafe { bindings::rftrace_make_test_calls(&mut findings) };

    // fgraph calls a single user directly, and several in a loop.
    let mut users = [new_user()?, new_user()?];
    for user in &mut users {
        // SAFETY: The ops are new. This kernel passes no registers, so they have the test's
        // callbacks, which may run at any time.
        unsafe { user.register(symbols, sites) }?;
        make_calls();
    }
    // A site that is shared goes through ftrace's list, and this one through its other trampoline.
    let bystander = ftrace::Registration::saving_all_registers(symbols, Bystander, sites)?;
    make_calls();
    drop(bystander);
    Ops::stop(&mut users);
    Ok(findings)
}

fn new_user() -> Result<Ops> {
    let mut ops = fgraph_ops::default();
    // SAFETY: The pointer is valid, and is not kept.
    unsafe { bindings::rftrace_set_test_callbacks(&mut ops) };
    Ops::new(ops)
}
