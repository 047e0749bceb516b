// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions that the compiler calls on its own, as symbols local to the runtime. The C
//! library's would clear the upper halves of vector registers, which may hold the program's
//! arguments, and a program may have instrumented versions.

#[cfg(panic = "abort")]
core::arch::global_asm!(
    ".pushsection .text.rftrace_string, \"ax\", @progbits",
    ".cfi_startproc",
    "memcpy:",
    "memmove:",
    "    mov rax, rdi",
    "    mov rcx, rdi",
    "    sub rcx, rsi",
    "    cmp rcx, rdx",
    "    mov rcx, rdx",
    "    jb 2f",
    "    rep movsb",
    "    ret",
    // The destination starts inside the source, so the copy runs backward.
    "2:  mov dl, [rsi + rcx - 1]",
    "    mov [rdi + rcx - 1], dl",
    "    dec rcx",
    "    jnz 2b",
    "    ret",
    "memset:",
    "    mov r8, rdi",
    "    mov eax, esi",
    "    mov rcx, rdx",
    "    rep stosb",
    "    mov rax, r8",
    "    ret",
    "memcmp:",
    "bcmp:",
    "    xor eax, eax",
    "3:  sub rdx, 1",
    "    jb 4f",
    "    movzx eax, byte ptr [rdi]",
    "    movzx ecx, byte ptr [rsi]",
    "    inc rdi",
    "    inc rsi",
    "    sub eax, ecx",
    "    jz 3b",
    "4:  ret",
    "strlen:",
    "    mov rax, -1",
    "5:  inc rax",
    "    cmp byte ptr [rdi + rax], 0",
    "    jne 5b",
    "    ret",
    ".cfi_endproc",
    ".popsection",
);
