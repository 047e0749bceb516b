// SPDX-License-Identifier: MIT OR Apache-2.0

//! Small modules in assembly, each with one fault.

use crate::{
    event_path::{CALLBACKS, MAX_STACK_BYTES, TRAMPOLINES},
    instruction::Architecture::{self, Arm64, X86_64},
    listing::{binutil, Listing},
    rules::check,
};
use std::process::Command;

/// All that is allowed. The exit callback reaches `ON_PATH` through another section.
const X86_64_MODULE: &str = r#".intel_syntax noprefix
    "rftrace_ffi::ftrace::callback": call trace_clock_global
        jmp __x86_return_thunk
    rftrace_trampoline_function: jmp __x86_return_thunk
    rftrace_trampoline_graph: nop
    rftrace_trampoline_graph_unaccounted: sub rsp, 0xc00; jmp __x86_return_thunk
        sub rsp, 0xc00; call rftrace_trampoline_judge_task; ret
    rftrace_trampoline_judge_task: IN_TRAMPOLINE; ret
    "ftrace::callback::<TriggerRunner>": lock inc dword ptr [rax]; ret
    "x::on_exit": push rbp; sub rsp, 0x400; jne cold; mov rsp, rbp; ret
    .section .text.unlikely, "ax"
    unreached: lock inc dword ptr [rax]; call rax; call panic; sub rsp, rax; ret
    cold: call "x::helper"; ret
    "x::helper": cmpxchg [rax], rdx; xchg ax, ax; 1: jne 1b; ON_PATH; ret
"#;

const ARM64_MODULE: &str = r#".arch armv8.3-a
    "rftrace_ffi::ftrace::callback": bl trace_clock_global; b rftrace_true_caller
    rftrace_true_caller: blr x5; blr x4; ret
    rftrace_task_call_func: br x16
    rftrace_in_c: casal x0, x18, [x1]; ret
    "ftrace::callback::<TriggerRunner>": ldaxr x0, [x1]; ret
    "x::on_exit": str x30, [x18], #8; stp x29, x30, [sp, #-32]!; sub sp, sp, #0x400
        isb; mrs x0, s3_3_c14_c0_6; dmb ishld; tbz x0, #3, cold; add sp, sp, #0x400; ret
    .section .text.unlikely, "ax"
    unreached: ldaxr x0, [x1]; blr x0; bl panic; mov sp, x0; ret
    cold: bl "x::helper"; ret
    "x::helper": 1: ldxr x0, [x1]; stlxr w2, x0, [x1]; cbnz w2, 1b; dmb ish; ON_PATH; ret
"#;

const OTHER_CALLBACKS: &str = r#"
    "x::on_entry": ret
    "tracepoints::errors::on_signal": ret
    "tracepoints::events::on_switch": ret
    "tracepoints::sched::on_switch": ret
"#;

/// The faults of a module with `code` on the path of an event. What follows a label there is not.
fn faults(architecture: Architecture, code: &str) -> Vec<String> {
    faults_at(architecture, "ON_PATH", code)
}

fn faults_at(architecture: Architecture, place: &str, code: &str) -> Vec<String> {
    let module = match architecture {
        X86_64 => X86_64_MODULE,
        Arm64 => ARM64_MODULE,
    };
    let folder = tempfile::tempdir().unwrap();
    let module = module.replace(place, code);
    let module = module
        .replace("ON_PATH", "nop")
        .replace("IN_TRAMPOLINE", "nop");
    let source = [OTHER_CALLBACKS, &module].concat();
    std::fs::write(folder.path().join("module.s"), source).unwrap();
    let mut assemble = Command::new(binutil(architecture, "as"));
    assemble
        .args(["module.s", "-o", "module.o"])
        .current_dir(&folder);
    assert!(assemble.status().unwrap().success());
    check(&Listing::of(&folder.path().join("module.o")).unwrap())
}

/// Each case is some code, and how its only fault begins.
fn assert_finds(architecture: Architecture, cases: &[(&str, &str)]) {
    assert_eq!(faults(architecture, "nop"), [""; 0]);
    for (code, expected) in cases {
        let faults = faults(architecture, code);
        let is_found = matches!(&faults[..], [one] if one.starts_with(expected));
        assert!(is_found, "{code}: {faults:?}");
    }
}

#[test]
fn each_kind_of_fault_is_found_on_x86_64_and_nothing_else() {
    let large_frame = format!("sub rsp, {}", MAX_STACK_BYTES - 0x400);
    let long_symbol = format!("{}: nop", "x".repeat(506));
    let cases = [
        ("lock add dword ptr [rax], 1", "a shared update"),
        ("xchg [rax], rdx", "a shared update"),
        ("mfence", "a fence"),
        ("ud2", "a trap"),
        ("call panic", "a call of Symbol(\"panic\")"),
        ("jmp mutex_lock", "a call of Symbol(\"mutex_lock\")"),
        ("call [rip + pointer]", "an indirect branch"),
        ("call cold", "a recursion"),
        ("call 1b", "a recursion"),
        ("sub rsp, rax", "a frame of unknown size"),
        (&large_frame, "too much stack"),
        (
            "rftrace_a: call __x86_indirect_thunk_rax",
            "an indirect call",
        ),
        ("rftrace_task_call_func: call rax", "an indirect call"),
        ("\"rftrace_ffi::a\": jmp rax", "an indirect call"),
        ("other: movups xmm0, [rax]", "a vector register"),
        ("other: fld1", "a vector register"),
        (&long_symbol, "a symbol is too long"),
        ("other: call __fentry__", "an fentry site"),
        (".section __mcount_loc, \"a\"", "it lists fentry sites"),
    ];
    assert_finds(X86_64, &cases);
}

#[test]
fn what_only_the_trampoline_reaches_is_checked_too() {
    let faults = faults_at(X86_64, "IN_TRAMPOLINE", "call mutex_lock");
    let is_found = matches!(&faults[..], [one] if one.contains("in rftrace_trampoline_judge_task"));
    assert!(is_found, "{faults:?}");
    let faults = faults_at(X86_64, "IN_TRAMPOLINE", "sub rsp, 0x800");
    assert!(faults[0].starts_with("too much stack"), "{faults:?}");
}

#[test]
fn each_kind_of_fault_is_found_on_arm64_and_nothing_else() {
    let large_frame = "sub sp, sp, #0x400;".repeat(MAX_STACK_BYTES as usize / 0x400 - 1);
    let cases = [
        ("ldaxr x0, [x1]", "a shared update"),
        ("b c; c: ldadd x0, x1, [x2]", "a shared update"),
        ("dsb sy", "a fence"),
        ("wfe", "a fence"),
        ("\"y::on_entry\": dmb ish", "a fast path's barrier"),
        ("brk #1", "a trap"),
        ("bl panic", "a call of Symbol(\"panic\")"),
        ("cbz x0, kmalloc", "a call of Symbol(\"kmalloc\")"),
        ("b.ne mutex_lock", "a call of Symbol(\"mutex_lock\")"),
        ("blr x0", "an indirect branch"),
        ("br x0", "an indirect branch"),
        ("bl rftrace_task_call_func", "an indirect branch"),
        ("bl cold", "a recursion"),
        ("sub sp, sp, x0", "a frame of unknown size"),
        ("mov sp, x0", "a frame of unknown size"),
        (&large_frame, "too much stack"),
        ("sub sp, sp, #2, lsl #12", "too much stack"),
        ("rftrace_a: blr x0", "an indirect call"),
        ("\"rftrace_ffi::a\": br x0", "an indirect call"),
        ("other: ldr q0, [x0]", "a vector register"),
        ("other: movi v1.16b, #0", "a vector register"),
        ("other: fmov d0, x0", "a vector register"),
        ("\"x::other\": ldrb w18, [x0]", "the shadow call stack's"),
        (
            "\"x::other\": stadd x0, [x1]",
            "an atomic that ARMv8.0 lacks",
        ),
        (
            "\"x::other\": ldapr x0, [x1]",
            "an atomic that ARMv8.0 lacks",
        ),
        ("other: bl _mcount", "an fentry site"),
        (
            ".section __patchable_function_entries, \"a\"",
            "it lists fentry sites",
        ),
    ];
    assert_finds(Arm64, &cases);
}

#[test]
fn a_module_without_the_callbacks_does_not_pass() {
    assert_eq!(
        check(&Listing::default()).len(),
        CALLBACKS.len() + TRAMPOLINES.len()
    );
}

#[test]
fn a_file_of_another_kind_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Listing::of(file.path()).err().unwrap();
    assert!(error.to_string().contains("is no ELF file"));
}
