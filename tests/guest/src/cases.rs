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
mod buffer;
mod churn;
mod clock;
mod coexistence;
mod controls;
mod cpus;
mod differential;
mod faults;
mod filter;
mod function;
mod graph;
mod interrupts;
mod leaks;
mod loading;
mod lockdown;
mod loss;
mod pids;
mod pipe;
mod raw;
mod readers;
mod stress;
mod whole_kernel;

subjects![
    function,
    graph,
    interrupts,
    clock,
    differential,
    loss,
    buffer,
    pipe,
    raw,
    readers,
    filter,
    pids,
    controls,
    access,
    coexistence,
    cpus,
    churn,
    faults,
    loading,
    whole_kernel,
    stress,
    // Looks for what all the others have left behind.
    leaks,
    // Cannot be undone.
    lockdown,
];
