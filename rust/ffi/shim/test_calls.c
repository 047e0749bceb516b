// SPDX-License-Identifier: GPL-2.0-only
/*
 * Calls with known arguments and a known result, and the graph callbacks that look for those on the
 * stack; see hooks/fgraph/proof.rs.
 *
 * The module has no fentry sites, so it calls noop_llseek(), which only returns its file's position.
 */

#include <linux/mutex.h>
#include <linux/sched/task_stack.h>

#include "shim.h"

/* That function, with something in each register that rftrace records or return_to_handler saves. */
u64 noop_llseek_with_all_registers(struct file *file, u64, u64, u64, u64, u64, u64, u64) asm("noop_llseek");

/* The call that is being made. Other tasks' callbacks read only `task`. */
static struct {
	struct task_struct *task;
	struct rftrace_findings *findings;
	unsigned long site;
	struct file file;
	u64 serial;
	bool has_entered, has_returned;
} call;

static DEFINE_MUTEX(call_lock);

#define RESULT 6

/* Argument `n`, or the result. No two are alike, nor like an address or an earlier call's. */
static u64 known(unsigned int n)
{
	return n ? 0x5a17c0de00000000 + (call.serial << 8) + n : (unsigned long)&call.file;
}

static bool is_test_call(unsigned long site)
{
	return READ_ONCE(call.task) == current && in_task() && site == call.site;
}

static int on_entry(struct ftrace_graph_ent *event, struct fgraph_ops *gops)
{
	struct ftrace_regs *fregs;

	if (!is_test_call(event->func))
		return 0;
	fregs = rftrace_find_entry_registers();
	for (unsigned int n = 0; n < RESULT; n++)
		call.findings->has_arguments &= fregs && ftrace_regs_get_argument(fregs, n) == known(n);
	/* Had the caller set the result, a copy could linger in a register and be saved with the rest. */
	call.file.f_pos = known(RESULT);
	call.has_entered = true;
	return 1;
}

static void on_return(struct ftrace_graph_ret *event, struct fgraph_ops *gops)
{
	const u64 *words = (u64 *)ALIGN_DOWN((unsigned long)event, sizeof(u64));
	const u64 *stack_end = task_stack_page(current) + THREAD_SIZE;
	u64 matches = 0;

	if (!is_test_call(event->func))
		return;
	for (unsigned int n = 0; n < BITS_PER_TYPE(matches) && words + n < stack_end; n++)
		if (READ_ONCE(words[n]) == known(RESULT))
			matches |= BIT_ULL(n);
	call.findings->value_words &= matches;
	call.has_returned = true;
}

unsigned long rftrace_test_call_site(void)
{
	/* At most a landing pad and one more instruction come before it. */
	return rftrace_ftrace_location_range((unsigned long)noop_llseek, (unsigned long)noop_llseek + 8);
}

/* Does nothing on a kernel whose callbacks have other types, and need no test. */
void rftrace_set_test_callbacks(struct fgraph_ops *gops)
{
	if (GRAPH_PASSES_REGISTERS)
		return;
	gops->entryfunc = (void *)on_entry;
	gops->retfunc = (void *)on_return;
}

static noinline void call_below(size_t padding_bytes)
{
	void *padding = __builtin_alloca(padding_bytes);

	barrier_data(padding);
	noop_llseek_with_all_registers(&call.file, known(1), known(2), known(3), known(4), known(5), 0, 0);
	barrier_data(padding);
}

/*
 * Takes from `findings` what does not hold for these calls. One is made at each alignment of the
 * stack, so that no distance survives in a kernel that realigns its frames.
 */
void rftrace_make_test_calls(struct rftrace_findings *findings)
{
	guard(mutex)(&call_lock);
	call.findings = findings;
	call.site = rftrace_test_call_site();
	WRITE_ONCE(call.task, current);
	for (size_t padding = sizeof(long); padding <= 64; padding += sizeof(long)) {
		call.serial++;
		call.has_entered = call.has_returned = false;
		call_below(padding);
		findings->was_reported &= call.has_entered && call.has_returned;
	}
	WRITE_ONCE(call.task, NULL);
}
