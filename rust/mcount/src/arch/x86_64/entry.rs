// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions by which a program enters the runtime, as macros for `hooks` to expand.

/// Defines the compilers' hooks and their fast paths, from the operands that `hooks.S` names.
macro_rules! define_hooks {
    ($($operands:tt)*) => {
        // The path starts from the file that expands the macro.
        core::arch::global_asm!(include_str!("../arch/x86_64/hooks.S"), $($operands)*);
    };
}

/// Defines `rftrace_preload_NAME`. It shows `$observer` its first two arguments and its return
/// slot, and then jumps to the address that `$resolve(&$next)` gives. It leaves no frame, since a
/// saved context may be resumed more than once, and the loader asks who its caller is.
macro_rules! define_trampoline {
    ($name:literal, $observer:ident, $resolve:ident, $next:ident) => {
        core::arch::global_asm!(
            concat!(".pushsection .text.rftrace_preload_", $name, ", \"ax\", @progbits"),
            concat!(".globl rftrace_preload_", $name),
            concat!(".type rftrace_preload_", $name, ", @function"),
            concat!("rftrace_preload_", $name, ":"),
            ".cfi_startproc",
            "endbr64",
            ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
            "push \\register",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "lea rdx, [rsp + 56]",
            "call {observer}",
            "lea rdi, [rip + {next}]",
            "call {resolve}",
            "mov r11, rax",
            ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
            "pop \\register",
            ".cfi_adjust_cfa_offset -8",
            ".endr",
            "jmp r11",
            ".cfi_endproc",
            ".popsection",
            observer = sym $observer,
            next = sym $next,
            resolve = sym $resolve,
        );
    };
}

/// Defines a weak function, which a static program's own definition overrides, from instructions
/// and their operands.
macro_rules! define_weak {
    ($name:literal, [$($instruction:literal,)*], $($operands:tt)*) => {
        core::arch::global_asm!(
            ".pushsection .text.rftrace_weak, \"ax\", @progbits",
            concat!(".weak ", $name),
            concat!(".type ", $name, ", @function"),
            concat!($name, ":"),
            ".cfi_startproc",
            "endbr64",
            $($instruction,)*
            ".cfi_endproc",
            ".popsection",
            $($operands)*
        );
    };
    // Another name for a Rust function.
    ($name:literal, $function:ident) => {
        $crate::arch::entry::define_weak!($name, ["jmp {function}",], function = sym $function);
    };
}

/// Defines `$name`, which jumps to `$function` with its own return address as the argument `$number`.
macro_rules! define_with_caller {
    ($name:literal, $function:ident, 2) => {
        $crate::arch::entry::define_weak!($name, ["mov rsi, [rsp]", "jmp {function}",], function = sym $function);
    };
    ($name:literal, $function:ident, 6) => {
        $crate::arch::entry::define_weak!($name, ["mov r9, [rsp]", "jmp {function}",], function = sym $function);
    };
}

/// Defines `vfork`. `$before()` returns two words, and both processes then return through
/// `$after(result, those)`.
macro_rules! define_vfork {
    ($before:ident, $after:ident) => {
        $crate::arch::entry::define_weak!(
            "vfork",
            [
                "push rax",
                ".cfi_adjust_cfa_offset 8",
                "call {before}",
                "mov rsi, rax",
                "pop rax",
                ".cfi_adjust_cfa_offset -8",
                // The child overwrites the stack, so what the parent needs stays in registers.
                "pop rdi",
                ".cfi_adjust_cfa_offset -8",
                ".cfi_register rip, rdi",
                "mov eax, 58",
                "syscall",
                "push rdi",
                ".cfi_adjust_cfa_offset 8",
                ".cfi_offset rip, -8",
                "mov rdi, rax",
                "jmp {after}",
            ],
            before = sym $before,
            after = sym $after,
        );
    };
}

/// Defines `rftrace_syscall`, which does as the C library's `syscall`. It hands the calls with the
/// `$numbers` to `$emulate(number, &arguments)`, and other calls' errors to `$fail(result)`. It has no
/// frame during a call, which may return on another stack.
macro_rules! define_syscall {
    ([$($number:expr),*], $emulate:ident, $fail:ident) => {
        core::arch::global_asm!(
            ".pushsection .text.rftrace_syscall, \"ax\", @progbits",
            ".globl rftrace_syscall",
            ".hidden rftrace_syscall",
            "rftrace_syscall:",
            ".cfi_startproc",
            $(concat!("cmp edi, {}; je 2f /* ", stringify!($number), " */"),)*
            "mov rax, rdi; mov rdi, rsi; mov rsi, rdx; mov rdx, rcx",
            "mov r10, r8; mov r8, r9; mov r9, [rsp + 8]",
            "syscall",
            "mov rdi, rax",
            "cmp rax, -4095",
            "jae {fail}",
            "ret",
            "2:",
            ".irp register, r9, r8, rcx, rdx, rsi",
            "push \\register",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "mov edi, edi",
            "mov rsi, rsp",
            "call {emulate}",
            "add rsp, 40",
            ".cfi_adjust_cfa_offset -40",
            "ret",
            ".cfi_endproc",
            ".popsection",
            $(const $number,)*
            emulate = sym $emulate,
            fail = sym $fail,
        );
    };
}

pub(crate) use {
    define_hooks, define_syscall, define_trampoline, define_vfork, define_weak, define_with_caller,
};
