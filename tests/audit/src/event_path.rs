// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rules for all code that a callback reaches.

use crate::{
    instruction::{Architecture, Instruction, Kind},
    listing::{Function, Listing},
};
use std::{collections::BTreeMap, iter::successors};

/// Parts of the names of the functions that the kernel calls for each event.
pub const CALLBACKS: &[&str] = &[
    "ftrace::callback",
    "::on_entry",
    "::on_exit",
    "tracepoints::errors::on_",
    "tracepoints::events::on_",
    "tracepoints::sched::on_",
];

/// The assembly that x86-64's sites call. Each falls through to a second entry point, and has
/// callees in Rust, whose names begin with its own.
pub const TRAMPOLINES: &[&str] = &["rftrace_trampoline_function", "rftrace_trampoline_graph"];

/// These change what all CPUs share, so they alone may use an update for that.
const ACTIONS: &[&str] = &[
    // Once for each new task, under a task list.
    "list_new_task",
    // When a task changes its cgroup, under `set_cgroup`.
    "note_cgroup_change",
    // Once for each new task and each new name, under `set_comm`.
    "match_new_name",
    // For a function that has a trigger, for a tree that is kept, and when the TSC is given up.
    "TriggerRunner",
    "act_on_capture",
    "mark_tsc_unstable",
    // When a CPU's own list of chunks is empty or full.
    "take_shared",
    "give_shared",
    // When a return stack is full, as in fgraph.
    "rftrace_add_overruns",
    // Once or twice for each sleep of a task that has a shadow stack.
    "note_wakeup",
    "add_sleep",
    "post_waker",
    // When a traced task is about to sleep on a lock.
    "begin_contention",
];

/// All that a callback may reach outside the module. A panic is not here.
const ALLOWED: &[&str] = &[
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
    "__SCT__rftrace_to_ftrace_graph_get_ret_stack",
    "__SCT__rftrace_to_ftrace_graph_ret_addr",
    // The unwinder and CLOCK_MONOTONIC, each under the recursion guard of shim/recursion.c.
    "rftrace_guarded_monotonic_ns",
    "rftrace_guarded_stack_trace",
    // The guard itself, and the one read of fetch programs that calls the kernel inside it.
    "rftrace_guard_enter",
    "rftrace_guard_exit",
    "rftrace_read_user",
    "rftrace_guarded_kernel_callers",
    // Loads that cannot fault and the look-up of a pid, under the same guard.
    "rftrace_guarded_lock_holder",
    // Assembly, with no site.
    "memcpy",
    "memset",
    // The stack protector of the C around it, which only a corrupt stack reaches.
    "__stack_chk_fail",
    // The reschedule that was put off while the event was written, as after ftrace's own callbacks.
    // It runs last, and keeps preemption off around what is traceable, so it cannot recur.
    "__SCT__preempt_schedule_notrace",
    "preempt_schedule_notrace_thunk",
    "preempt_schedule_notrace",
    "dynamic_preempt_schedule_notrace",
];

/// Where arm64 has no static calls, these call fgraph's bookkeeping through pointers.
const BOOKKEEPING: &[&str] = &[
    "rftrace_fgraph_reserve_data",
    "rftrace_fgraph_retrieve_data",
    "rftrace_graph_frame",
    "rftrace_top_return_address",
    "rftrace_true_caller",
];

/// Parts of the names of the functions that hold the tracers' fast paths.
const FAST_PATHS: &[&str] = &[
    "ftrace::callback::<rftrace_module::tracers::function::",
    "::on_entry",
    "::on_exit",
    "::enter_call_graph",
    "::leave_call_graph",
    "::enter_capture",
    "::leave_capture",
];

/// The module's own frames stay below this in a callback, of a task's 16 KB.
pub const MAX_STACK_BYTES: u64 = 5 * 1024;

/// A line for each fault.
pub fn check(listing: &Listing) -> Vec<String> {
    let mut walk = Walk {
        listing,
        stack_bytes: BTreeMap::new(),
        deepest_callee: BTreeMap::new(),
        faults: Vec::new(),
    };
    let mut deepest = (0, 0);
    let trampolines = match listing.architecture {
        Architecture::X86_64 => TRAMPOLINES,
        Architecture::Arm64 => &[],
    };
    for callback in CALLBACKS.iter().chain(trampolines) {
        let functions = listing.functions.iter().enumerate();
        let found = Vec::from_iter(functions.filter(|(_, function)| {
            function.name.contains(callback) && !function.name.starts_with("__pfx_")
        }));
        if found.is_empty() {
            walk.faults
                .push(format!("it has no callback with {callback} in its name"));
        }
        for (number, _) in found {
            deepest = deepest.max((walk.visit(number).unwrap_or(0), number));
        }
    }
    if let (bytes @ MAX_STACK_BYTES.., root) = deepest {
        let chain = successors(Some(root), |it| walk.deepest_callee.get(it).copied());
        let lines = String::from_iter(chain.map(|number| {
            let left = walk.stack_bytes[&number].unwrap_or(0);
            format!("\n{left:>6} from {}", listing.functions[number].name)
        }));
        walk.faults
            .push(format!("too much stack, {bytes} bytes:{lines}"));
    }
    walk.faults
}

/// A depth-first search of the calls.
struct Walk<'a> {
    listing: &'a Listing,
    /// What each function that has been reached needs with its callees; `None` while it is open.
    stack_bytes: BTreeMap<usize, Option<u64>>,
    deepest_callee: BTreeMap<usize, usize>,
    faults: Vec<String>,
}

impl Walk<'_> {
    /// Checks a function and its callees. Returns a bound on their stack, or `None` for a recursion.
    fn visit(&mut self, number: usize) -> Option<u64> {
        if let Some(&known) = self.stack_bytes.get(&number) {
            return known;
        }
        self.stack_bytes.insert(number, None);
        let (listing, function) = (self.listing, &self.listing.functions[number]);
        // A call itself takes a word on x86-64.
        let (mut path, mut own, mut deepest) = (8, 8, 0);
        let is_trampoline = TRAMPOLINES.contains(&function.name.trim_end_matches("_unaccounted"));
        for instruction in &function.instructions {
            if let Kind::GrowsStack(bytes) = instruction.kind {
                path += bytes;
                own = own.max(path);
            } else if is_trampoline && instruction.is_return() {
                // Unlike compiled code, each of its paths builds its frame from nothing.
                path = 8;
            }
            let mut fault =
                broken_rule(listing.architecture, function, instruction).map(String::from);
            let is_branch = matches!(instruction.kind, Kind::Call | Kind::Jump);
            let target = instruction.target.as_ref();
            if let Some(target) = target.filter(|_| is_branch && !instruction.names(ALLOWED)) {
                let callees = listing.find(target);
                if callees.is_empty() {
                    fault = Some(format!("a call of {target:?}"));
                }
                for callee in callees {
                    match self.visit(callee) {
                        Some(bytes) if bytes > deepest => {
                            deepest = bytes;
                            self.deepest_callee.insert(number, callee);
                        }
                        Some(_) => {}
                        None if may_return_to(
                            function,
                            instruction,
                            &listing.functions[callee],
                        ) => {}
                        None => fault = Some("a recursion".into()),
                    }
                }
            }
            let line =
                |what| function.fault(instruction, &format!("{what} on the path of an event"));
            self.faults.extend(fault.map(line));
        }
        self.stack_bytes.insert(number, Some(own + deepest));
        Some(own + deepest)
    }
}

/// Whether a branch of `from` may lead to a function that is open.
fn may_return_to(from: &Function, branch: &Instruction, to: &Function) -> bool {
    let is_within = from.name.trim_end_matches(".cold") == to.name;
    branch.kind == Kind::Jump && is_within
}

fn broken_rule(
    architecture: Architecture,
    function: &Function,
    instruction: &Instruction,
) -> Option<&'static str> {
    let is_among = |names: &[&str]| names.iter().any(|name| function.name.contains(name));
    let is_bookkeeping =
        architecture == Architecture::Arm64 && BOOKKEEPING.contains(&function.name.as_str());
    match instruction.kind {
        Kind::SharedUpdate if !is_among(ACTIONS) => Some("a shared update"),
        Kind::StoreBarrier if is_among(FAST_PATHS) => Some("a fast path's barrier"),
        Kind::Fence => Some("a fence"),
        Kind::Trap => Some("a trap"),
        Kind::IndirectBranch if !is_bookkeeping => Some("an indirect branch"),
        Kind::MovesStack => Some("a frame of unknown size"),
        _ => None,
    }
}
