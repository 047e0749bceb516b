// SPDX-License-Identifier: GPL-2.0
/* Whether a traced call leaves the count of retbleed=stuff as an untraced one does. */
#include <asm/nospec-branch.h>

#include "../workload.h"

#ifdef CONFIG_MITIGATION_CALL_DEPTH_TRACKING

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 15, 0)
#define CALL_DEPTH __x86_call_depth
#else
#define CALL_DEPTH pcpu_hot.call_depth
#endif

static exact u64 wl_call_depth(void)
{
	return this_cpu_read(CALL_DEPTH);
}

static exact notrace u64 untraced_call_depth(void)
{
	return this_cpu_read(CALL_DEPTH);
}

int workload_call_depth(unsigned long unused)
{
	u64 untraced, traced;

	guard(irq)();
	/* The count ends at 12 levels, which a callback's slow path may reach. This call takes that. */
	wl_call_depth();
	this_cpu_write(CALL_DEPTH, RET_DEPTH_INIT_FROM_CALL);
	untraced = untraced_call_depth();
	traced = wl_call_depth();
	if (untraced == RET_DEPTH_INIT_FROM_CALL)
		return -EOPNOTSUPP;
	return traced == untraced && this_cpu_read(CALL_DEPTH) == RET_DEPTH_INIT_FROM_CALL ? 0 : -EIO;
}

#else

int workload_call_depth(unsigned long unused)
{
	return -EOPNOTSUPP;
}

#endif
