// SPDX-License-Identifier: MIT OR Apache-2.0

//! The hooks' addresses, and empty functions with each kind of hook for the calibration to call.

use core::{arch::global_asm, ffi::CStr, ops::Range};

pub type Probe = unsafe extern "C" fn();

global_asm!(
    ".pushsection .text.rftrace_probes, \"ax\", @progbits",
    ".macro rftrace_probe name",
    ".balign 16",
    ".globl \\name",
    ".hidden \\name",
    "\\name:",
    "endbr64",
    "push rbp",
    "mov rbp, rsp",
    ".endm",
    "rftrace_probe rftrace_probe_plain",
    "pop rbp",
    "ret",
    "rftrace_probe rftrace_probe_traced",
    "call rftrace_mcount",
    "pop rbp",
    "ret",
    "rftrace_probe rftrace_probe_instrumented",
    ".irp hook, rftrace_func_enter, rftrace_func_exit",
    "lea rdi, [rip + rftrace_probe_instrumented]",
    "mov rsi, [rbp + 8]",
    "call \\hook",
    ".endr",
    "pop rbp",
    "ret",
    "rftrace_probe rftrace_probe_ignored",
    "call rftrace_mcount",
    "pop rbp",
    "ret",
    ".globl rftrace_probes_end",
    ".hidden rftrace_probes_end",
    "rftrace_probes_end:",
    ".popsection",
);

extern "C" {
    #[link_name = "rftrace_probe_plain"]
    pub fn plain();
    #[link_name = "rftrace_probe_traced"]
    pub fn traced();
    #[link_name = "rftrace_probe_instrumented"]
    pub fn instrumented();
    #[link_name = "rftrace_probe_ignored"]
    pub fn ignored();
    fn rftrace_probes_end();
    fn rftrace_mcount();
    fn rftrace_fentry();
    fn rftrace_func_enter();
    fn rftrace_func_exit();
}

/// Each name that a compiler calls, with this runtime's function.
pub fn hooks() -> [(&'static CStr, usize); 5] {
    let hooks: [(_, Probe); 5] = [
        (c"mcount", rftrace_mcount),
        (c"_mcount", rftrace_mcount),
        (c"__fentry__", rftrace_fentry),
        (c"__cyg_profile_func_enter", rftrace_func_enter),
        (c"__cyg_profile_func_exit", rftrace_func_exit),
    ];
    hooks.map(|(name, hook)| (name, hook as usize))
}

/// The code from `probe` to the end of the last, in the order above.
pub fn code_from(probe: Probe) -> Range<usize> {
    probe as usize..rftrace_probes_end as *const () as usize
}
