// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs that limit what their process may do.

use crate::program::{run_alike, static_runtime, trace_alike, Build};

#[test]
fn a_sandbox_ends_the_tracing_and_its_calls_are_counted() {
    let library = static_runtime();
    for flags in [&[][..], &["-static", &library]] {
        let program = Build::UNOPTIMISED.compile_with("confined.c", flags);
        for scenario in ["strict", "filters_much", "stops_clock"] {
            let (folder, messages) = run_alike(&program, &[], scenario);
            assert!(
                messages.contains("1000 calls were not traced: the process has entered a sandbox"),
                "{messages}"
            );
            // The first call's return is missing too.
            assert_eq!(folder.trace().lost, 2001);
            assert_eq!(folder.report(&[])[scenario]["incomplete"], 1);
        }
    }
}

#[test]
fn a_filter_that_leaves_the_runtime_what_it_needs_changes_nothing() {
    let trace = Build::UNOPTIMISED.trace("confined.c", "filters_little");
    assert_eq!(trace.trees(), ["filters_little[parse[leaf*999]]"]);
}

#[test]
fn mlockall_locks_the_programs_memory_and_not_the_runtimes() {
    let program = Build::UNOPTIMISED.compile("confined.c");
    assert_eq!(
        trace_alike(&program, &[], "locks").trees(),
        ["locks[parse[leaf*999]]"]
    );
}
