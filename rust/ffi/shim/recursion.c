// SPDX-License-Identifier: GPL-2.0-only
/*
 * The recursion guard, and the unwinder and the clock, which callbacks run inside it.
 *
 * Interrupts are off inside the guard, so every call on this CPU is then ours, unless an NMI makes it.
 */

#include <linux/percpu.h>
#include <linux/stacktrace.h>
#include <linux/timekeeping.h>

#include "shim.h"

/* One flag outside an NMI, and one inside. */
static DEFINE_PER_CPU(bool [2], guarded);

bool rftrace_is_guarded(void)
{
	return this_cpu_read(guarded[!!in_nmi()]);
}

/*
 * fgraph passes over a call if the task already holds ftrace's recursion lock twice: for its context,
 * and for a transition. That hides the call from all graph tracers without costing them a test.
 * Where fgraph takes no such lock, the task's graph tracing is paused instead.
 */
void rftrace_guard_enter(struct rftrace_guard *guard, bool hides_from_fgraph)
{
	local_irq_save(guard->irq_flags);
	guard->was_guarded = rftrace_is_guarded();
	guard->trace_recursion = current->trace_recursion;
	this_cpu_write(guarded[!!in_nmi()], true);
	guard->has_paused_fgraph = hides_from_fgraph && !RFTRACE_ENTRIES_ARE_GUARDED;
	if (hides_from_fgraph)
		current->trace_recursion |= BIT(TRACE_FTRACE_START + trace_get_context_bit()) |
					    BIT(TRACE_FTRACE_START + TRACE_CTX_TRANSITION);
	if (guard->has_paused_fgraph)
		pause_graph_tracing();
	barrier();
}

void rftrace_guard_exit(const struct rftrace_guard *guard)
{
	barrier();
	if (guard->has_paused_fgraph)
		unpause_graph_tracing();
	current->trace_recursion = guard->trace_recursion;
	this_cpu_write(guarded[!!in_nmi()], guard->was_guarded);
	local_irq_restore(guard->irq_flags);
}

unsigned int rftrace_guarded_stack_trace(unsigned long *addresses, unsigned int capacity)
{
	struct rftrace_guard guard;
	unsigned int depth;

	rftrace_guard_enter(&guard, true);
	depth = stack_trace_save(addresses, capacity, 0);
	rftrace_guard_exit(&guard);
	return depth;
}

void rftrace_guarded_kernel_callers(unsigned long *addresses, unsigned int capacity)
{
	struct rftrace_guard guard;

	rftrace_guard_enter(&guard, true);
	rftrace_kernel_callers(addresses, capacity);
	rftrace_guard_exit(&guard);
}

/* Safe in an NMI, but some clock sources' read functions are traceable. */
u64 rftrace_guarded_monotonic_ns(void)
{
	struct rftrace_guard guard;
	u64 now;

	rftrace_guard_enter(&guard, true);
	now = ktime_get_mono_fast_ns();
	rftrace_guard_exit(&guard);
	return now;
}
