/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What an fentry site calls while rftrace is its only user; see hooks/trampoline.rs.
 *
 *	8(%rsp)	the traced function's return address
 *	0(%rsp)	the end of the site
 *
 * The six argument registers must survive. rax, r10 and r11 are free, as in BPF's trampolines, and are
 * all that it takes to turn a call away. r10 holds the running task, and r11 the instance's state.
 */
#include <linux/linkage.h>
#include <linux/objtool.h>
#include <asm/ftrace.h>
#include <asm/nospec-branch.h>
#include <asm/percpu.h>
#include <asm/processor-flags.h>
#include <asm/ptrace.h>
#include <asm/unwind_hints.h>

#include "constants.h"
#include "offsets_generated.h"

#ifdef HOT_CURRENT
#define CURRENT		PER_CPU_VAR(pcpu_hot + HOT_CURRENT)
#define PREEMPT_COUNT	PER_CPU_VAR(pcpu_hot + HOT_PREEMPT_COUNT)
#else
#define CURRENT		PER_CPU_VAR(current_task)
#define PREEMPT_COUNT	PER_CPU_VAR(__preempt_count)
#endif

#define THIS_CPU(kind, field)	PER_CPU_VAR(rftrace_trampoline_cpus + kind * CPU_BYTES + CPU_##field)
#define STATE(field)		RFTRACE_STATE_##field(%r11)
#define RING(field)		RFTRACE_RING_##field(%rcx)
#define FLAG(name)		RFTRACE_FLAG_##name

#ifdef CONFIG_FRAME_POINTER
#define FRAMES_BYTES 40
#else
#define FRAMES_BYTES 0
#endif

/* With frame pointers: a frame for the caller and one for the traced function, laid out as by ftrace. */
.macro PUSH_FRAMES
#ifdef CONFIG_FRAME_POINTER
	pushq	%rbp
	pushq	16(%rsp)
	pushq	%rbp
	movq	%rsp, %rbp
	pushq	24(%rsp)
	pushq	%rbp
	movq	%rsp, %rbp
#endif
.endm

.macro POP_FRAMES
#ifdef CONFIG_FRAME_POINTER
	addq	$FRAMES_BYTES - 8, %rsp
	popq	%rbp
#endif
.endm

#define ARGUMENTS_BYTES (48 + FRAMES_BYTES)

.macro PUSH_ARGUMENTS
	PUSH_FRAMES
	.irp register, rdi, rsi, rdx, rcx, r8, r9
	pushq	%\register
	.endr
.endm

.macro POP_ARGUMENTS
	.irp register, r9, r8, rcx, rdx, rsi, rdi
	popq	%\register
	.endr
	POP_FRAMES
.endm

/* The kernel's thunk keeps every register. */
.macro PREEMPT_ENABLE
#if COUNT_IS_64_BITS
	decq	PREEMPT_COUNT
#else
	decl	PREEMPT_COUNT
#endif
#ifdef CONFIG_PREEMPTION
	jnz	.Lenabled\@
#ifdef CONFIG_PREEMPT_DYNAMIC
	call	__SCT__preempt_schedule_notrace
#else
	call	preempt_schedule_notrace_thunk
#endif
.Lenabled\@:
#endif
.endm

/* Calls a fast path with the place of the return address, and preemption off. */
.macro CALL_FAST_PATH function
	PUSH_ARGUMENTS
	incl	PREEMPT_COUNT
	leaq	ARGUMENTS_BYTES + 8(%rsp), %rdi
	call	\function
	PREEMPT_ENABLE
	POP_ARGUMENTS
	RET
.endm

/* Calls a slow path with the same, and a struct ftrace_regs that has the arguments and the stack. */
.macro CALL_SLOW_PATH function
	PUSH_FRAMES
	subq	$FRAME_SIZE, %rsp
	movq	%rdi, RDI(%rsp)
	movq	%rsi, RSI(%rsp)
	movq	%rdx, RDX(%rsp)
	movq	%rcx, RCX(%rsp)
	movq	%r8, R8(%rsp)
	movq	%r9, R9(%rsp)
	leaq	FRAME_SIZE + FRAMES_BYTES + 8(%rsp), %rdi
	movq	%rdi, RSP(%rsp)
	movq	%rsp, %rsi
	call	\function
	movq	R9(%rsp), %r9
	movq	R8(%rsp), %r8
	movq	RCX(%rsp), %rcx
	movq	RDX(%rsp), %rdx
	movq	RSI(%rsp), %rsi
	movq	RDI(%rsp), %rdi
	addq	$FRAME_SIZE, %rsp
	POP_FRAMES
	RET
.endm

/* rax: the key under which a CPU caches the task filters' verdict on the running task. */
.macro LOAD_TASK_KEY
	movq	TASK_IDS(%r10), %rax
	xorq	STATE(TASK_GENERATION), %rax
.endm

/* Asks the task filters themselves, and returns from the trampoline unless they select the task. */
.macro JUDGE_TASK kind, selected
	PUSH_ARGUMENTS
	movq	%r11, %rdi
	movl	$\kind, %esi
	call	rftrace_trampoline_judge_task
	POP_ARGUMENTS
	movq	THIS_CPU(\kind, STATE), %r11
	movq	CURRENT, %r10
	testb	%al, %al
	jnz	\selected
	RET
.endm

/* Jumps to `found` if the site may be in the Bloom filter of trampoline/site_filters.rs at `bit`. */
.macro TEST_SITE bit, found
	movzwl	(%rsp), %eax
	testb	$1 << \bit, rftrace_trampoline_sites(%rax)
	jz	.Labsent\@
	movzwl	1(%rsp), %eax
	testb	$2 << \bit, rftrace_trampoline_sites(%rax)
	jnz	\found
.Labsent\@:
.endm

/* Turns a call away if its task has no frames and is known to be in no root, unless it may be one. */
.macro TEST_ROOTS
	cmpl	$0, TASK_RETURN_STACK_LENGTH(%r10)
	jne	.Lpasses\@
	TEST_SITE RFTRACE_SITES_ROOTS, .Lpasses\@
	/* The sum is positive if the task has no return stack. */
	movq	TASK_RETURN_STACK(%r10), %rax
	addq	rftrace_fgraph + FGRAPH_VAR_OFFSET(%rip), %rax
	jns	.Lgraph_reject
	movq	(%rax), %rax
	cmpq	STATE(VAR_OUTSIDE_ROOTS), %rax
	je	.Lgraph_reject
.Lpasses\@:
.endm

/* A site is patched to call the second symbol, unless the kernel tracks the depth of calls. */
.macro ENTRY_POINTS name
	ANNOTATE_NOENDBR
	CALL_DEPTH_ACCOUNT
SYM_INNER_LABEL(\name\()_unaccounted, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
.endm

/*
 * The fast path of `function`. It writes what record::function() encodes, by the steps of
 * Ring::try_append(), and leaves all else to `slow`. Calling those would cost a seventh more.
 */
.macro RECORD_FUNCTION slow
	movq	8(%rsp), %rax
	cmpq	rftrace_fgraph + FGRAPH_RETURN_TO_HANDLER(%rip), %rax
	je	\slow
	.irp register, rdi, rsi, rdx, rcx
	pushq	%\register
	.endr

	/* rdi: the record's second word, with the preemption count and the caller. */
	andl	$RFTRACE_RECORD_CALLER_MASK, %eax
#if COUNT_IS_64_BITS
	movq	PREEMPT_COUNT, %rdi
	rolq	$32, %rdi
#else
	/* As CpuState::count(), rotated likewise. */
	movl	PREEMPT_COUNT, %edx
	movzwl	%dx, %edi
	shlq	$32, %rdi
	movl	%edx, %ecx
	andl	$0xff0000, %ecx
	shlq	$40, %rcx
	orq	%rcx, %rdi
	andl	$0x80000000, %edx
	orq	%rdx, %rdi
#endif
	incl	PREEMPT_COUNT
	orq	%rax, %rdi

	movq	STATE(LIVE_RINGS), %rcx
	movq	%gs:(%rcx), %rcx

	/* r11: its first word, with the flags and the function. */
	movl	TASK_THREAD_FLAGS(%r10), %eax
	andl	$RESCHED_FLAGS, %eax
	movzwl	TASK_MIGRATION_DEPTH(%r10), %edx
	andl	$RFTRACE_RECORD_MIGRATION_MASK, %edx
	leal	(%rdx, %rax, RESCHED_SCALE), %eax
	pushfq
	popq	%rdx
	andl	$X86_EFLAGS_IF, %edx
	leal	(%rdx, %rax, X86_EFLAGS_IF / RFTRACE_RECORD_IRQS_ON), %edx
	shlq	$RFTRACE_RECORD_FLAGS_SHIFT - 3, %rdx
	movl	32(%rsp), %eax
	subl	$MCOUNT_INSN_SIZE, %eax
	andl	$RFTRACE_RECORD_FUNCTION_MASK, %eax
	leaq	RFTRACE_RECORD_TAG(%rdx, %rax), %r11

	/* rsi: the commit. r10: the head after the record, which needs no sync record and no new block. */
	movq	RING(COMMIT), %rsi
	imulq	$RFTRACE_TASK_HASH_FACTOR, TASK_IDS(%r10), %rax
	addq	TASK_MIGRATIONS(%r10), %rax
	addq	TASK_NAME(%r10), %rax
	xorq	TASK_NAME + 8(%r10), %rax
	cmpq	RING(SYNCED_TASK_HASH), %rax
	jne	.Ldecline
	leaq	(1 << RFTRACE_HEAD_INDEX_BITS) + 2(%rsi), %r10
	testl	$RFTRACE_BLOCK_WORDS - 2, %r10d
	jz	.Ldecline
	rdtsc
	shldl	$RFTRACE_RECORD_TIME_SHIFT - 32, %eax, %edx
	cmpl	RING(SYNCED_WINDOW), %edx
	jne	.Ldecline
	shlq	$RFTRACE_RECORD_TIME_SHIFT, %rax
	orq	%rax, %r11

	/* Reserve, fill in, publish. */
	movq	%rsi, %rax
	cmpxchgq %r10, RING(HEAD)
	jne	.Ldecline
	shll	$32 - RFTRACE_HEAD_INDEX_BITS, %esi
	addq	RING(WORDS), %rsi
	movq	%r11, (%rsi)
	movq	%rdi, 8(%rsi)
	movq	%r10, RING(COMMIT)
	cmpq	RING(HEAD), %r10
	jne	.Lpublish_all
.Lpublished:
	.irp register, rcx, rdx, rsi, rdi
	popq	%\register
	.endr
	PREEMPT_ENABLE
	RET

.Lpublish_all:
	movq	RING(COMMIT), %rax
	movq	RING(HEAD), %rdx
	cmpq	%rax, %rdx
	je	.Lpublished
	cmpxchgq %rdx, RING(COMMIT)
	jmp	.Lpublish_all

.Ldecline:
	.irp register, rcx, rdx, rsi, rdi
	popq	%\register
	.endr
	PREEMPT_ENABLE
.endm

	.text

SYM_FUNC_START(rftrace_trampoline_function)
	ENTRY_POINTS rftrace_trampoline_function
	movq	THIS_CPU(KIND_FUNCTION, STATE), %r11
	movq	CURRENT, %r10
	testl	$FLAG(TASK_FILTERS) | FLAG(SLOW_FUNCTION), STATE(FLAGS)
	jnz	.Lfunction_filters
.Lfunction_fast:
#if RECORDS_IN_ASSEMBLY
	RECORD_FUNCTION .Lfunction_slow
#endif
.Lfunction_slow:
	CALL_SLOW_PATH rftrace_trampoline_function_entry

.Lfunction_filters:
	LOAD_TASK_KEY
	cmpq	THIS_CPU(KIND_FUNCTION, SELECTED_TASK), %rax
	jne	.Lfunction_other_task
.Lfunction_selected:
	testl	$FLAG(SLOW_FUNCTION), STATE(FLAGS)
	jz	.Lfunction_fast
	testl	$FLAG(OFF), STATE(FLAGS)
	jz	.Lfunction_slow
.Lfunction_reject:
	RET
.Lfunction_other_task:
	cmpq	THIS_CPU(KIND_FUNCTION, REJECTED_TASK), %rax
	je	.Lfunction_reject
	JUDGE_TASK KIND_FUNCTION, .Lfunction_selected
SYM_FUNC_END(rftrace_trampoline_function)
STACK_FRAME_NON_STANDARD_FP(rftrace_trampoline_function)

SYM_FUNC_START(rftrace_trampoline_graph)
	ENTRY_POINTS rftrace_trampoline_graph
	movq	THIS_CPU(KIND_GRAPH, STATE), %r11
	testl	$FLAG(TASK_FILTERS) | FLAG(ROOTS) | FLAG(SLOW_GRAPH), STATE(FLAGS)
	jnz	.Lgraph_filters
.Lgraph_fast:
	CALL_FAST_PATH rftrace_trampoline_graph_fast_entry

.Lgraph_filters:
	movq	CURRENT, %r10
	testl	$FLAG(TASK_FILTERS) | FLAG(SLOW_GRAPH), STATE(FLAGS)
	jnz	.Lgraph_tasks
	TEST_ROOTS
.Lgraph_rooted:
	CALL_FAST_PATH rftrace_trampoline_graph_rooted_entry

.Lgraph_tasks:
	LOAD_TASK_KEY
	cmpq	THIS_CPU(KIND_GRAPH, REJECTED_TASK), %rax
	jne	.Lgraph_not_rejected
.Lgraph_reject:
	RET
.Lgraph_not_rejected:
	cmpq	THIS_CPU(KIND_GRAPH, SELECTED_TASK), %rax
	jne	.Lgraph_judge
.Lgraph_selected:
	testl	$FLAG(ROOTS) | FLAG(SLOW_GRAPH), STATE(FLAGS)
	jz	.Lgraph_fast
	testl	$FLAG(ROOTS), STATE(FLAGS)
	jz	.Lgraph_slow
	TEST_ROOTS
	testl	$FLAG(SLOW_GRAPH), STATE(FLAGS)
	jz	.Lgraph_rooted

.Lgraph_slow:
	testl	$FLAG(SLOW_GRAPH) & ~FLAG(MUTING), STATE(FLAGS)
	jnz	.Lgraph_unusual
	CALL_FAST_PATH rftrace_trampoline_graph_muting_entry

.Lgraph_unusual:
	/* While recording is off, only backfill has a use for a call. */
	movl	STATE(FLAGS), %eax
	andl	$FLAG(OFF) | FLAG(BACKFILL), %eax
	cmpl	$FLAG(OFF), %eax
	je	.Lgraph_reject
	/* Fetch programs take only their own functions off the fast path. */
	testl	$FLAG(SLOW_GRAPH) & ~FLAG(FETCH), STATE(FLAGS)
	jz	.Lgraph_fetch
.Lgraph_with_registers:
	CALL_SLOW_PATH rftrace_trampoline_graph_entry

.Lgraph_fetch:
	TEST_SITE RFTRACE_SITES_PROGRAMS, .Lgraph_with_registers
	testl	$FLAG(ROOTS), STATE(FLAGS)
	jnz	.Lgraph_rooted
	jmp	.Lgraph_fast

.Lgraph_judge:
	JUDGE_TASK KIND_GRAPH, .Lgraph_selected
SYM_FUNC_END(rftrace_trampoline_graph)
STACK_FRAME_NON_STANDARD_FP(rftrace_trampoline_graph)
