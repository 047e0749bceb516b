// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the module's code must not contain.

use crate::listing::{Function, Instruction, Listing, Target};

/// Parts of the names of the functions that the kernel calls for each event.
const CALLBACKS: [&str; 6] = [
    "ftrace::callback",
    "::on_entry",
    "::on_exit",
    "tracepoints::errors::on_",
    "tracepoints::events::on_",
    "tracepoints::sched::on_",
];

/// These change what all CPUs share, so they alone may use a `lock` prefix.
const ACTIONS: [&str; 8] = [
    // Once for each new task, under a task list.
    "list_new_task",
    // For a function that has a trigger, for a tree that is kept, and when the TSC is given up.
    "TriggerRunner",
    "act_on_capture",
    "mark_tsc_unstable",
    // When a CPU's own list of chunks is empty or full.
    "take_shared",
    "give_shared",
    // Once or twice for each sleep of a task that has a shadow stack.
    "note_wakeup",
    "add_sleep",
];

/// The kernel cuts longer names short, and objtool warns of them.
const MAX_SYMBOL_BYTES: usize = 505;

/// All that a callback may reach outside the module. A panic is not here.
const ALLOWED: [&str; 15] = [
    // A `ret`.
    "__x86_return_thunk",
    // The clocks for an unstable TSC and for a suspend, which have no fentry sites.
    "check_tsc_unstable",
    "trace_clock_global",
    "trace_clock_local",
    // `pushf`, or under Xen PV a direct call of assembly, once the kernel has patched it.
    "rftrace_save_flags",
    // fgraph's own bookkeeping, built likewise.
    "__SCT__rftrace_to_fgraph_reserve_data",
    "__SCT__rftrace_to_fgraph_retrieve_data",
    "__SCT__rftrace_to_ftrace_graph_ret_addr",
    // The unwinder and CLOCK_MONOTONIC, each under the recursion guard of shim/recursion.c.
    "rftrace_guarded_monotonic_ns",
    "rftrace_guarded_stack_trace",
    // Assembly, with no site.
    "memcpy",
    "memset",
    // The stack protector of the C around it, which only a corrupt stack reaches.
    "__stack_chk_fail",
    // The reschedule that was put off while the event was written, as after ftrace's own callbacks.
    // It runs last, and keeps preemption off around what is traceable, so it cannot recur.
    "__SCT__preempt_schedule_notrace",
    "preempt_schedule_notrace_thunk",
];

/// A line for each fault.
pub fn check(listing: &Listing) -> Vec<String> {
    let mut faults = Vec::new();
    if listing.sections.iter().any(|name| name == "__mcount_loc") {
        faults.push("it lists fentry sites of its own in __mcount_loc".into());
    }
    let long = listing
        .symbols
        .iter()
        .filter(|name| name.len() > MAX_SYMBOL_BYTES);
    faults.extend(long.map(|name| format!("a symbol is too long for the kernel: {name}")));
    let fentry = Some(Target::Symbol("__fentry__".into()));
    for function in &listing.functions {
        for instruction in &function.instructions {
            if instruction.target == fentry {
                faults.push(fault(function, instruction, "an fentry site"));
            }
            // The kernel patches its paravirtual calls into direct ones.
            let is_patched = instruction.target == Some(Target::Symbol("pv_ops".into()));
            if instruction.is_indirect_branch()
                && !is_patched
                && can_hold_found_address(&function.name)
            {
                faults.push(fault(function, instruction, "an indirect call"));
            }
        }
    }
    check_event_path(listing, &mut faults);
    faults
}

/// Only C and unsafe Rust can make a function pointer of an address that was found by name. Generic
/// code of the ffi crate is left out where it has the safe crate's own pointers inlined into it.
fn can_hold_found_address(name: &str) -> bool {
    // These call a pointer that the kernel itself has stored: in a poll table, and in a reference.
    let calls_back = ["rftrace_poll_wait", "rftrace_cgroup_put"].contains(&name);
    let is_shim = name.starts_with("rftrace_") && !name.contains("::") && !calls_back;
    let is_ffi = name.trim_start_matches('<').starts_with("rftrace_ffi::");
    is_shim || (is_ffi && !name.contains("rftrace_module"))
}

fn check_event_path(listing: &Listing, faults: &mut Vec<String>) {
    let mut reached: Vec<&Function> = Vec::new();
    for callback in CALLBACKS {
        let before = reached.len();
        reached.extend(listing.functions.iter().filter(|function| {
            function.name.contains(callback) && !function.name.starts_with("__pfx_")
        }));
        if reached.len() == before {
            faults.push(format!("it has no callback with {callback} in its name"));
        }
    }

    let mut checked = 0;
    while let Some(&function) = reached.get(checked) {
        checked += 1;
        for instruction in &function.instructions {
            let mut complain = |what: &str| {
                let what = format!("{what} on the path of an event");
                faults.push(fault(function, instruction, &what));
            };
            match (instruction.parts(), &instruction.target) {
                (("lock", _), _) if ACTIONS.iter().any(|name| function.name.contains(name)) => {}
                (("lock", _), _) => complain("a lock prefix"),
                (("xchg", operands), _) if operands.contains('[') => complain("a memory xchg"),
                (("mfence" | "lfence" | "sfence" | "cpuid", _), _) => complain("a fence"),
                (("ud2", _), _) => complain("a trap"),
                _ if instruction.is_indirect_branch() => complain("an indirect branch"),
                (_, Some(Target::Symbol(name))) if ALLOWED.contains(&name.as_str()) => {}
                (_, Some(target)) if instruction.is_branch() => match listing.find(target) {
                    Some(callee) if reached.iter().any(|seen| std::ptr::eq(*seen, callee)) => {}
                    Some(callee) => reached.push(callee),
                    None => complain(&format!("a call of {target:?}")),
                },
                _ => {}
            }
        }
    }
}

fn fault(function: &Function, instruction: &Instruction, what: &str) -> String {
    format!("{what}, in {}: {}", function.name, instruction.text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    /// A module whose exit callback reaches `on_path` through another section.
    fn faults(on_path: &str, elsewhere: &str) -> Vec<String> {
        let source = format!(
            r#".intel_syntax noprefix
            "rftrace_ffi::ftrace::callback": call trace_clock_global; jmp __x86_return_thunk
            "x::on_entry": ret
            "tracepoints::errors::on_signal": ret
            "tracepoints::events::on_switch": ret
            "tracepoints::sched::on_switch": ret
            "ftrace::callback::<TriggerRunner>": lock inc dword ptr [rax]; ret
            "x::on_exit": jne cold; ret
            .section .text.unlikely, "ax"
            unreached: lock inc dword ptr [rax]; call rax; call panic; ret
            cold: call helper; ret
            helper: cmpxchg [rax], rdx; xchg ax, ax; {on_path}; ret
            {elsewhere}
            "#
        );
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("module.s"), source).unwrap();
        let mut assemble = Command::new("as");
        assemble
            .args(["module.s", "-o", "module.o"])
            .current_dir(&folder);
        assert!(assemble.status().unwrap().success());
        check(&Listing::of(&folder.path().join("module.o")).unwrap())
    }

    #[test]
    fn each_kind_of_fault_is_found_and_nothing_else() {
        assert_eq!(faults("nop", ""), [""; 0]);
        for (on_path, elsewhere, expected) in [
            ("lock add dword ptr [rax], 1", "", "a lock prefix"),
            ("xchg [rax], rdx", "", "a memory xchg"),
            ("mfence", "", "a fence"),
            ("call panic", "", "a call of Symbol(\"panic\")"),
            ("jmp mutex_lock", "", "a call of Symbol(\"mutex_lock\")"),
            ("call [rip + pointer]", "", "an indirect branch"),
            (
                "nop",
                "rftrace_a: call __x86_indirect_thunk_rax",
                "an indirect call",
            ),
            ("nop", "\"rftrace_ffi::a\": jmp rax", "an indirect call"),
            (
                "nop",
                &format!("{}: ret", "x".repeat(506)),
                "a symbol is too long",
            ),
            ("nop", "other: call __fentry__", "an fentry site"),
            (
                "nop",
                ".section __mcount_loc, \"a\"; .quad 0",
                "it lists fentry sites",
            ),
        ] {
            let faults = faults(on_path, elsewhere);
            assert!(
                matches!(&faults[..], [one] if one.starts_with(expected)),
                "{faults:?}"
            );
        }
    }

    #[test]
    fn a_module_without_the_callbacks_does_not_pass() {
        assert_eq!(check(&Listing::default()).len(), CALLBACKS.len());
    }
}
