// SPDX-License-Identifier: MIT OR Apache-2.0

//! The mitigations for which x86-64 rewrites calls and returns, the trampoline's too. Each test makes
//! sure that its kernel has done so, and then repeats other tests there.

use crate::runner;
use crate::suite::{CALL_DEPTH, ITS};
use crate::support::*;

tests![
    call_depth_tracking_stays_in_balance.in_boot(CALL_DEPTH),
    returns_go_through_the_thunks_against_its.in_boot(ITS),
];

const OF_THE_HOOK: [&str; 8] = [
    "coexistence::stack_traces",
    "function::recursion_and_tail_calls",
    "graph::recursion_and_tail_calls",
    "hand_over::ftraces_graph_on_the_same",
    "loading::tasks_may_sleep",
    "signatures::recorded_calls",
    "unwinding::a_storm",
    "unwinding::each_instruction_of_a_graph_call",
];

fn assert_mitigation(vulnerability: &str, expected: &str) -> Result<()> {
    let path = format!("/sys/devices/system/cpu/vulnerabilities/{vulnerability}");
    let state = std::fs::read_to_string(path)?;
    assert_eq!(state, format!("Mitigation: {expected}\n"));
    Ok(())
}

/// A hook that returns more often than it accounts for a call would make the kernel refill the
/// return predictor needlessly, and one that does the opposite would leave it open to the attack.
fn call_depth_tracking_stays_in_balance() -> Result<()> {
    assert_mitigation("retbleed", "Stuffing")?;
    run("call_depth").context("untraced")?;
    for tracer in TRACERS {
        tracer.start()?;
        for pid in ["", "1"] {
            RFTRACE.set("set_ftrace_pid", pid)?;
            run("call_depth").with_context(|| format!("{tracer:?} for the pids {pid:?}"))?;
        }
    }
    runner::repeat(&OF_THE_HOOK)
}

fn returns_go_through_the_thunks_against_its() -> Result<()> {
    assert_mitigation("indirect_target_selection", "Aligned branch/return thunks")?;
    runner::repeat(&OF_THE_HOOK)
}
