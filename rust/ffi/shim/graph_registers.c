// SPDX-License-Identifier: GPL-2.0-only
/*
 * The registers that ftrace saved at a function's entry, for kernels whose fgraph does not pass them on.
 *
 * They lie on the stack, above the callback. How far above depends on what else is attached to the
 * site, so each call's are found afresh, and must name that call and their own place.
 */

#include "shim.h"

static bool describes(struct ftrace_regs *fregs, unsigned long site, unsigned long stack_pointer)
{
	return ftrace_regs_get_stack_pointer(fregs) == stack_pointer &&
	       ftrace_regs_get_instruction_pointer(fregs) == site + MCOUNT_INSN_SIZE;
}

#ifdef CONFIG_X86_64

/*
 * fgraph's frame points at the function's return address, and the trampoline has pushed below it:
 *
 *	the function's return address	<- retp, and the saved stack pointer
 *	the trampoline's return address
 *	the flags			only by ftrace_regs_caller
 *	five words for two frames	only with frame pointers
 *	struct pt_regs
 *
 * A stale copy cannot mislead: under ftrace_regs_caller, the first guess takes the newly saved ss
 * for its stack pointer.
 */
static struct ftrace_regs *find(const struct ftrace_ret_stack *frame)
{
	unsigned long *end = frame->retp - 1 - (IS_ENABLED(CONFIG_FRAME_POINTER) ? 5 : 0);

	for (int flags = 0; flags <= 1; flags++) {
		void *fregs = (struct pt_regs *)(end - flags) - 1;

		if ((unsigned long)fregs > current_stack_pointer &&
		    describes(fregs, frame->func, (unsigned long)frame->retp))
			return fregs;
	}
	return NULL;
}

#else

/* Early 6.12 has not hidden the type yet. */
#ifndef ftrace_regs_size
#define ftrace_regs_size() sizeof(struct ftrace_regs)
#endif

struct record {
	struct record *next;
	unsigned long return_address;
};

/*
 * ftrace_caller puts two frame records above the registers, and only the lower one returns to the site:
 *
 *					<- the saved stack pointer
 *	a record for the function
 *	a record for ftrace_caller
 *	struct ftrace_regs
 */
static struct ftrace_regs *find(const struct ftrace_ret_stack *frame)
{
	struct record *record = __builtin_frame_address(0);
	/* The stacks of tasks and of interrupts are aligned to their size. */
	struct record *stack_end = PTR_ALIGN(record, THREAD_SIZE);

	while (record->next > record && record->next <= stack_end - 2) {
		struct record *below = record;
		void *fregs;

		record = record->next;
		if (record->return_address != frame->func + MCOUNT_INSN_SIZE)
			continue;
		fregs = (void *)record - ftrace_regs_size();
		if (fregs > (void *)below && describes(fregs, frame->func, (unsigned long)(record + 2)))
			return fregs;
		break;
	}
	return NULL;
}

#endif

/* For an entry callback. Returns NULL if they are not where they should be. */
struct ftrace_regs *rftrace_find_entry_registers(void)
{
	const struct ftrace_ret_stack *frame = rftrace_graph_frame(0);

	return frame ? find(frame) : NULL;
}
