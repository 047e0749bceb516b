// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tests, by subject.

use crate::suite::Test;

macro_rules! subjects {
    ($($subject:ident),* $(,)?) => {
        /// Every test, in the order of running.
        pub fn all() -> Vec<Test> {
            [$($subject::tests()),*].concat()
        }
    };
}

mod access;
mod account;
mod arguments;
mod arm64;
mod backfill;
mod buffer;
mod call_graph;
mod call_graph_limits;
mod capture;
mod capture_errors;
mod churn;
mod cli_kernel;
mod cli_read;
mod cli_user;
mod clients;
mod clock;
mod coexistence;
mod controls;
mod cost;
mod cpus;
mod differential;
mod differential_settings;
mod doctor;
mod events;
mod faults;
mod fetch;
mod filter;
mod function;
mod function_lists;
mod graph;
mod hand_over;
mod hook_choice;
mod instances;
mod interrupts;
mod latency_format;
mod leaks;
mod live_filters;
mod loading;
mod lockdown;
mod loss;
mod marker;
mod mitigations;
mod module_words;
mod numa;
mod options;
mod overhead;
mod pids;
mod pipe;
mod raw;
mod readers;
mod recursion;
mod registers;
mod rust;
mod selftests;
mod signatures;
mod snapshot;
mod stress;
mod tasks;
mod tiers;
mod timekeeping;
mod timing;
mod triggers;
mod unwinding;
mod whole_kernel;

subjects![
    // Reads the log of the boot, before other tests can overwrite it.
    arm64,
    hook_choice,
    function,
    graph,
    interrupts,
    signatures,
    unwinding,
    clock,
    differential,
    differential_settings,
    loss,
    buffer,
    pipe,
    raw,
    readers,
    filter,
    function_lists,
    module_words,
    triggers,
    pids,
    tasks,
    live_filters,
    timing,
    call_graph,
    call_graph_limits,
    capture,
    capture_errors,
    overhead,
    account,
    arguments,
    fetch,
    backfill,
    tiers,
    cost,
    snapshot,
    marker,
    options,
    events,
    latency_format,
    controls,
    access,
    coexistence,
    hand_over,
    instances,
    cpus,
    numa,
    mitigations,
    timekeeping,
    churn,
    faults,
    loading,
    whole_kernel,
    recursion,
    registers,
    rust,
    cli_kernel,
    cli_read,
    cli_user,
    doctor,
    clients,
    selftests,
    stress,
    // Looks for what all the others have left behind.
    leaks,
    // Cannot be undone.
    lockdown,
];
