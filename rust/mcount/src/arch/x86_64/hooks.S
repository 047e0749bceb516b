# SPDX-License-Identifier: MIT OR Apache-2.0
#
# The compilers' hooks, and the fast paths of a call and a return. Those do what `OpenCalls::open`
# and `OpenCalls::close` do, with the stores in the same order, and change no register but the flags.
#
# A call, on the fast path:                      It takes the slow path, in `hooks/slow_path.rs`, if:
#   1. read the Thread from thread-local storage   the thread is new, or has no ring
#   2. look up the Edge                            it is new, or its function is unusual
#   3. take the recursion guard                    a signal has interrupted another hook
#   4. check the tracker and the writer            the process has forked, a signal stack is in use,
#                                                  or a page or sync record is due
#   5. check the shadow stack                      its top call has been left, the slot may be on
#                                                  another stack, or it is full
#   6. push a frame, put the stub in the slot, write the entry, release the guard
#
# A return does steps 1, 3 and 4, checks that the top frame has its slot, writes that frame's exit
# record and pops it.
#
# rsi: the return slot    r8: the Thread    rdi: the Edge    rcx: the top ShadowFrame

.macro rftrace_function name
    .globl \name
    .type \name, @function
\name:
.endm

# A name by which the runtime reaches its own copy of a hook.
.macro rftrace_hidden name
    .globl \name
    .hidden \name
\name:
.endm

.macro rftrace_push registers:vararg
    .irp register, \registers
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
.endm

.macro rftrace_pop registers:vararg
    .irp register, \registers
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
.endm

# Takes the recursion guard, and puts the time in rdx and the top frame in rcx. If the slow path is
# needed, it goes to `busy` without the guard, or to `release` with it.
.macro rftrace_acquire busy, release
    mov rax, [r8 + {OWNER}]
    or rax, [r8 + {BACKLOG_LENGTH}]
    jnz \busy
    rdtsc
    mov [r8 + {OWNER}], rsi
    shl rdx, 32
    or rdx, rax
    mov rax, [rip + {epoch}]
    cmp rax, [r8 + {FAST_PATH_EPOCH}]
    jne \release
    cmp rdx, [r8 + {LAST_TIME}]
    jb \release
    mov rax, rdx
    sub rax, [r8 + {LAST_SYNC}]
    cmp rax, {TIME_SPAN}
    jae \release
    mov rcx, [r8 + {TOP}]
.endm

# Makes sure of room for a record, once it is certain that one is due.
.macro rftrace_reserve release
    cmp qword ptr [r8 + {UNRECORDED_COST}], {NANOSECOND}
    jb 1f
    call .Lwrite_overhead
1:  mov rax, [r8 + {CURSOR}]
    cmp rax, [r8 + {LIMIT}]
    jae \release
.endm

# Turns the sum in eax into the offset of its chain's first edge.
.macro rftrace_bucket
    imul eax, eax, {HASH_FACTOR}
    shr eax, {HASH_SHIFT}
    lea rdi, [rip + {buckets}]
    mov eax, [rdi + 4 * rax]
.endm

# Looks up the edge of a call that is no tail call. If the chain's edge is another, it goes to
# `collision`, where `rftrace_find_next` must stand.
.macro rftrace_find compare, collision
    mov rdx, [rsp + 48]
    mov rcx, [rsi]
    lea eax, [rdx + 8 * rcx]
    rftrace_bucket
\compare:
    lea rdi, [rip + rftrace_edges]
    add rdi, rax
    cmp rdx, [rdi + {CALLEE}]
    jne \collision
    cmp rcx, [rdi + {CALLER}]
    jne \collision
    cmp dword ptr [rdi + {KEY}], 0
    jne \collision
.endm

.macro rftrace_find_next compare, missing=.Lcall_slow
    mov eax, [rdi + {NEXT}]
    test eax, eax
    jnz \compare
    jmp \missing
.endm

# Takes the recursion guard, unless the edge in rdi is ignored or needs the slow path.
.macro rftrace_check_edge
    cmp word ptr [rdi + {QUIRKS}], 0
    jne .Lcall_slow
    cmp byte ptr [rdi + {VERDICT}], {IGNORED}
    je .Lcall_ignored
    rftrace_acquire .Lcall_slow, .Lcall_release
    cmp rsi, [r8 + {FLOOR}]
    jbe .Lcall_release
.endm

# Closes the call whose exit is in rdi.
.macro rftrace_close
    mov [r8 + {LAST_TIME}], rdx
    shl rdx, {TIME_SHIFT}
    or rdx, rdi
    rftrace_commit
.endm

# Writes the record in rdx, makes rcx the top frame, and releases the recursion guard.
.macro rftrace_commit
    mov rax, [r8 + {CURSOR}]
    # The ring's lines are in the cache of the recorder's CPU, which has read the previous lap.
    prefetchw [rax + 1024]
    mov qword ptr [rax + 8], 0
    mov [rax], rdx
    mov [r8 + {TOP}], rcx
    add rax, 8
    mov [r8 + {CURSOR}], rax
    mov qword ptr [r8 + {OWNER}], 0
.endm

.macro rftrace_leave
    rftrace_pop r8, rdx, rcx, rax, rdi, rsi
    ret
    # Not .cfi_restore_state, after which LLVM's assembler gets later adjustments wrong.
    .cfi_def_cfa_offset 56
.endm

# The offset of the thread-local word, once that can be used. It has a cache line to itself.
.pushsection .bss.rftrace_tls_offset, "aw", @nobits
.balign 64
.Ltls_offset:
    .zero 64
.popsection

.pushsection .text.rftrace_hooks, "ax", @progbits

# Puts that offset in .Ltls_offset and in rax, or else sets the zero flag. An ifunc resolver can call
# a hook before a static program has a thread pointer, or before the loader has relocated this library.
.Llocate_tls:
    .cfi_startproc
    rftrace_push rdi, rsi, rcx, r11, 0
    # arch_prctl(ARCH_GET_FS, rsp)
    mov eax, 158
    mov edi, 0x1003
    mov rsi, rsp
    syscall
    rftrace_pop rax, r11, rcx, rsi, rdi
    test rax, rax
    jz .Llocate_done
    mov rax, [rip + rftrace_thread@gottpoff]
    mov [rip + .Ltls_offset], rax
    test rax, rax
.Llocate_done:
    ret
    .cfi_endproc

# Does what `Costs::write_unrecorded` does, at the time in rdx, if the page has room.
.Lwrite_overhead:
    .cfi_startproc
    mov rax, [r8 + {CURSOR}]
    add rax, 16
    cmp rax, [r8 + {LIMIT}]
    ja .Loverhead_done
    mov [r8 + {LAST_TIME}], rdx
    mov rcx, [r8 + {UNRECORDED_COST}]
    and rcx, -{NANOSECOND}
    sub [r8 + {UNRECORDED_COST}], rcx
    shr rcx, {FRACTION_BITS}
    mov [rax - 8], rcx
    mov qword ptr [rax], 0
    mov rcx, rdx
    shl rcx, {TIME_SHIFT}
    or rcx, {OVERHEAD_HEADER}
    mov [rax - 16], rcx
    mov rcx, [r8 + {TOP}]
    mov [r8 + {CURSOR}], rax
    sub qword ptr [r8 + {EVENTS_LESS_WORDS}], 2
.Loverhead_done:
    ret
    .cfi_endproc

# -pg calls this after the prologue.
.balign 64
rftrace_hidden rftrace_mcount
rftrace_function mcount
rftrace_function _mcount
    .cfi_startproc
    endbr64
    rftrace_push rsi
    lea rsi, [rbp + 8]
.Lcall:
    rftrace_push rdi, rax, rcx, rdx, r8
    mov rax, [rip + .Ltls_offset]
    test rax, rax
    jz .Lcall_first
.Lcall_located:
    mov r8, fs:[rax]
    cmp r8, {DORMANT}
    jbe .Lcall_untraced

    rftrace_find .Lcompare, .Lnext
    rftrace_check_edge
    cmp rsi, [rcx + {CEILING}]
    jae .Lcall_release
.Lopen:
    cmp rcx, [r8 + {TOP_LIMIT}]
    jae .Lcall_release
    rftrace_reserve .Lcall_release
    mov [r8 + {LAST_TIME}], rdx
    shl rdx, {TIME_SHIFT}
    mov rax, [rcx + {EXIT}]
    add rcx, {FRAME}
    mov [rcx + {CEILING}], rsi
    mov [rcx + {EDGE}], rdi
    shr rax, {DEPTH_SHIFT}
    inc eax
    and eax, {MAX_DEPTH}
    shl rax, {DEPTH_SHIFT}
    add rdx, rax
    mov esi, [rdi + {ID}]
    # The tags of an exit and of an entry.
    lea rax, [rax + rsi + 3]
    lea rdx, [rdx + rsi + 2]
    mov [rcx + {EXIT}], rax
    mov rsi, [rcx + {CEILING}]
    sub rdi, {STUB_DISTANCE}
    mov [rsi], rdi
    rftrace_commit
    cmp qword ptr [r8 + {BACKLOG_LENGTH}], 0
    jne .Lflush_backlog
.Lcall_done:
    rftrace_leave

.Lcall_ignored:
    mov rax, [r8 + {IGNORED_COST}]
    add [r8 + {UNRECORDED_COST}], rax
    rftrace_leave

.Lnext:
    rftrace_find_next .Lcompare, .Ltail

# After a tail call the return address is a stub, whose edge goes into rcx.
.Ltail:
    lea rax, [rip + rftrace_edges]
    add rcx, {STUB_DISTANCE}
    mov rdi, rcx
    sub rdi, rax
    cmp rdi, {STUB_DISTANCE}
    jae .Lcall_slow
    mov eax, [rcx + {CALLER}]
    lea eax, [rdx + 8 * rax]
    add eax, [rcx + {CALLEE}]
    rftrace_bucket
.Ltail_compare:
    lea rdi, [rip + rftrace_edges]
    add rdi, rax
    cmp rdx, [rdi + {CALLEE}]
    jne .Ltail_next
    mov rax, [rcx + {CALLER}]
    cmp rax, [rdi + {CALLER}]
    jne .Ltail_next
    mov eax, [rcx + {CALLEE}]
    cmp eax, [rdi + {KEY}]
    jne .Ltail_next
    rftrace_check_edge
    # Later tail calls in a row take the slow path, which limits how many nest.
    cmp rsi, [rcx + {CEILING}]
    jne .Lcall_release
    cmp rsi, [rcx + {CEILING} - {FRAME}]
    jne .Lopen
    jmp .Lcall_release
.Ltail_next:
    rftrace_find_next .Ltail_compare

.Lcall_first:
    call .Llocate_tls
    jnz .Lcall_located
    inc qword ptr [rip + {early_calls}]
    jmp .Lcall_done

.Lcall_untraced:
    cmp r8, {OFF}
    je .Lcall_done
    cmp r8, {DORMANT}
    jne .Lcall_slow
    mov rax, [rip + {session}]
    cmp dword ptr [rax + {IS_DORMANT}], 0
    je .Lcall_slow
    rftrace_find .Ldormant_compare, .Ldormant_next
    cmp byte ptr [rdi + {IS_TRIGGER}], 0
    jne .Lcall_slow
    jmp .Lcall_done
.Ldormant_next:
    rftrace_find_next .Ldormant_compare
.Lcall_release:
    mov qword ptr [r8 + {OWNER}], 0
.Lcall_slow:
    lea rdi, [rsp + 48]
    lea rax, [rip + {on_call}]
    jmp .Lslow_path
.Lflush_backlog:
    lea rax, [rip + {flush_backlog}]

# Calls rax with the other registers saved where `SavedRegisters` finds them.
# Code without AVX leaves the upper halves alone.
.Lslow_path:
    rftrace_push r9, r10, r11, rbx
    .cfi_rel_offset rbx, 0
    mov rbx, rsp
    .cfi_def_cfa_register rbx
    sub rsp, 256
    and rsp, -16
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 * \n], xmm\n
    .endr
    call rax
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 * \n]
    .endr
    mov rsp, rbx
    .cfi_def_cfa_register rsp
    rftrace_pop rbx
    .cfi_restore rbx
    rftrace_pop r11, r10, r9
    rftrace_leave
    .cfi_endproc
.size mcount, . - mcount

# -pg -mfentry calls this before the prologue.
.balign 16
rftrace_hidden rftrace_fentry
rftrace_function __fentry__
    .cfi_startproc
    endbr64
    rftrace_push rsi
    lea rsi, [rsp + 16]
    jmp .Lcall
    .cfi_endproc
.size __fentry__, . - __fentry__

# A stub calls this, and so puts a return address in the very slot that led to it.
.balign 64
.hidden rftrace_return
rftrace_function rftrace_return
    .cfi_startproc
    rftrace_push rsi
    lea rsi, [rsp + 8]
    rftrace_push rdi, rax, rcx, rdx, r8
    mov rax, [rip + rftrace_thread@gottpoff]
    mov r8, fs:[rax]
    cmp r8, {DORMANT}
    jbe .Lreturn_untraced

.Lreturn_again:
    rftrace_acquire .Lreturn_slow, .Lreturn_release
    cmp rsi, [rcx + {CEILING}]
    jne .Lreturn_release
    rftrace_reserve .Lreturn_release
    mov rdi, [rcx + {EXIT}]
    sub rcx, {FRAME}
    cmp rsi, [rcx + {CEILING}]
    jae .Lreturn_outer
    rftrace_close
    cmp qword ptr [r8 + {BACKLOG_LENGTH}], 0
    jne .Lflush_backlog
.Lreturn_done:
    rftrace_leave

.Lreturn_untraced:
    cmp r8, {SHARED}
    je .Lreturn_slow
    # A new thread may have resumed another's coroutine.
    test r8, r8
    jz .Lreturn_slow
    jmp .Lreturn_done

# The next frame is the sentinel, or it has the same slot: it made a tail call, and returns too.
.Lreturn_outer:
    ja .Lreturn_release
    rftrace_close
    jmp .Lreturn_again
.Lreturn_release:
    mov qword ptr [r8 + {OWNER}], 0
.Lreturn_slow:
    lea rax, [rip + {on_return}]
    jmp .Lslow_path
    .cfi_endproc
.size rftrace_return, . - rftrace_return

# -finstrument-functions makes ordinary calls, so these save no registers. They have no fast path.
.macro rftrace_cyg_hook name, hidden, target, calls
rftrace_hidden \hidden
rftrace_function \name
    .cfi_startproc
    endbr64
    mov rax, [rip + .Ltls_offset]
    mov rdx, rsp
    test rax, rax
    jnz \target
    call .Llocate_tls
    jnz \target
    add qword ptr [rip + {early_calls}], \calls
    ret
    .cfi_endproc
.size \name, . - \name
.endm

rftrace_cyg_hook __cyg_profile_func_enter, rftrace_func_enter, {on_func_enter}, 1
rftrace_cyg_hook __cyg_profile_func_exit, rftrace_func_exit, {on_func_exit}, 0

# These would start the profiling timer and write gmon.out.
rftrace_function __monstartup
rftrace_function monstartup
rftrace_function moncontrol
rftrace_function _mcleanup
    .cfi_startproc
    endbr64
    ret
    .cfi_endproc

.popsection
