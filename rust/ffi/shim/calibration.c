// SPDX-License-Identifier: GPL-2.0-only

/*
 * Calls whose only cost is that of tracing them. The module has no fentry sites, so it borrows two
 * of the kernel's functions: one that does nothing, inside one that only calls back.
 */

#include <linux/percpu.h>
#include <linux/workqueue.h>

#include "shim.h"

DEFINE_PER_CPU(void *, rftrace_hook);

void rftrace_set_hook(void *hook)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		smp_store_release(per_cpu_ptr(&rftrace_hook, cpu), hook);
}

/* Interrupts are off until the caller has swapped it back. */
void *rftrace_swap_hook_here(void *hook)
{
	return this_cpu_xchg(rftrace_hook, hook);
}

struct round {
	struct execute_work work;
	unsigned int calls;
	u64 nanoseconds;
};

static noinline void make_calls(struct work_struct *work)
{
	struct round *round = container_of(work, struct round, work.work);
	u64 start = trace_clock_local();

	for (unsigned int left = round->calls; left; left--)
		noop_fsync(NULL, 0, 0, 0);
	round->nanoseconds = trace_clock_local() - start;
}

/* Meanwhile, and if there is a `word`, this CPU has `hook` and the word holds `value`. */
u64 rftrace_time_empty_calls(unsigned int calls, bool is_nested, bool is_stacked, void *hook,
			     unsigned long *word, unsigned long value)
{
	struct round round = { .calls = calls };

	guard(irqsave)();
	if (word) {
		hook = rftrace_swap_hook_here(hook);
		swap(*word, value);
		/* fgraph only reports this count, and addresses nothing by it. */
		current->curr_ret_depth += is_stacked;
	}
	if (is_nested)
		execute_in_process_context(make_calls, &round.work);
	else
		make_calls(&round.work.work);
	if (word) {
		current->curr_ret_depth -= is_stacked;
		WRITE_ONCE(*word, value);
		rftrace_swap_hook_here(hook);
	}
	return round.nanoseconds;
}
