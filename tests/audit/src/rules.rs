// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the module's code must not contain anywhere.

use crate::{
    event_path,
    instruction::{Architecture, Instruction, Kind},
    listing::{Function, Listing},
};

/// The kernel cuts longer names short, and objtool warns of them.
const MAX_SYMBOL_BYTES: usize = 505;

const UNEXPORTED_C: &str = include_str!("../../../rust/ffi/shim/unexported.c");

/// A line for each fault, those on the path of an event included.
pub fn check(listing: &Listing) -> Vec<String> {
    let mut faults = Vec::new();
    let sites = match listing.architecture {
        Architecture::X86_64 => "__mcount_loc",
        Architecture::Arm64 => "__patchable_function_entries",
    };
    if listing.sections.iter().any(|name| name == sites) {
        faults.push(format!("it lists fentry sites of its own in {sites}"));
    }
    let long = listing
        .symbols
        .iter()
        .filter(|name| name.len() > MAX_SYMBOL_BYTES);
    faults.extend(long.map(|name| format!("a symbol is too long for the kernel: {name}")));
    for function in &listing.functions {
        for instruction in &function.instructions {
            let broken = broken_rule(listing.architecture, function, instruction);
            faults.extend(broken.map(|what| function.fault(instruction, what)));
        }
    }
    faults.extend(event_path::check(listing));
    faults
}

fn broken_rule(
    architecture: Architecture,
    function: &Function,
    instruction: &Instruction,
) -> Option<&'static str> {
    let is_arm64 = architecture == Architecture::Arm64;
    // The kernel patches its paravirtual calls into direct ones.
    let is_indirect = instruction.kind == Kind::IndirectBranch && !instruction.names(&["pv_ops"]);
    let is_wrapper = || is_arm64 && is_defined_in_unexported_c(&function.name);
    // The kernel's own flags and alternatives decide the last two for C.
    let is_arm64_rust = is_arm64 && function.is_rust();
    if instruction.names(&["__fentry__", "_mcount"]) {
        Some("an fentry site")
    } else if is_indirect && can_hold_found_address(&function.name) && !is_wrapper() {
        Some("an indirect call")
    } else if instruction.uses_vector_register(architecture) {
        Some("a vector register")
    } else if is_arm64_rust && instruction.misuses_x18() {
        Some("the shadow call stack's register")
    } else if is_arm64_rust && instruction.is_later_atomic() {
        Some("an atomic that ARMv8.0 lacks")
    } else {
        None
    }
}

fn is_defined_in_unexported_c(symbol: &str) -> bool {
    // The compiler's copies of a function have suffixes.
    let name = symbol.split('.').next().unwrap_or(symbol);
    let mut heads = UNEXPORTED_C
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic));
    heads.any(|line| line.split(['(', ' ', '*']).any(|word| word == name))
}

/// Only C and unsafe Rust can make a function pointer of an address that was found by name. Generic
/// code of the ffi crate is left out where it has the safe crate's own pointers inlined into it.
fn can_hold_found_address(name: &str) -> bool {
    // These call a pointer that the kernel itself has stored: in a poll table, and in a reference.
    let calls_back = ["rftrace_poll_wait", "rftrace_cgroup_put"].contains(&name);
    let is_shim = name.starts_with("rftrace_") && !name.contains("::") && !calls_back;
    let is_ffi = name.trim_start_matches('<').starts_with("rftrace_ffi::");
    // This calls its formatter's writer.
    let is_display = name.ends_with(" as core::fmt::Display>::fmt");
    is_shim || (is_ffi && !name.contains("rftrace_module") && !is_display)
}
