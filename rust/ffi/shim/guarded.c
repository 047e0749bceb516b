// SPDX-License-Identifier: GPL-2.0-only

/*
 * The two things that callbacks need from traceable code, under a recursion guard.
 *
 * Interrupts are off inside it, so every call on this CPU is then ours, unless an NMI makes it.
 */

#include <linux/percpu.h>
#include <linux/stacktrace.h>
#include <linux/timekeeping.h>

#include "shim.h"

static DEFINE_PER_CPU(bool [2], guarded);

#define GUARDED(call) ({					\
	unsigned long flags;					\
	typeof(call) result;					\
	bool was_guarded;					\
								\
	local_irq_save(flags);					\
	was_guarded = rftrace_is_guarded();			\
	this_cpu_write(guarded[!!in_nmi()], true);		\
	barrier();						\
	result = call;						\
	barrier();						\
	this_cpu_write(guarded[!!in_nmi()], was_guarded);	\
	local_irq_restore(flags);				\
	result;							\
})

bool rftrace_is_guarded(void)
{
	return this_cpu_read(guarded[!!in_nmi()]);
}

unsigned int rftrace_guarded_stack_trace(unsigned long *addresses, unsigned int capacity)
{
	return GUARDED(stack_trace_save(addresses, capacity, 0));
}

/* Safe in an NMI, but some clock sources' read functions are traceable. */
u64 rftrace_guarded_monotonic_ns(void)
{
	return GUARDED(ktime_get_mono_fast_ns());
}
