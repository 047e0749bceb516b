// SPDX-License-Identifier: GPL-2.0
/* Callers of many small children, whose time is nearly all overhead while they are traced. */
#include <linux/errno.h>

#include "workload.h"

#define SMALL_STEPS 8

static exact void wl_small(void)
{
	for (unsigned int left = SMALL_STEPS; left; left--)
		asm volatile("" : "+r"(left));
}

#define FOR_EACH_SIZE(X) X(1) X(10) X(100) X(1000) X(10000)

#define DEFINE_CALLER(children)					\
static exact void wl_caller_of_##children(void)			\
{								\
	for (unsigned int left = children; left; left--)	\
		wl_small();					\
}
FOR_EACH_SIZE(DEFINE_CALLER)

#define CALL_IF_CHOSEN(children)			\
	if (argument % 100000 == children) {		\
		while (calls--)				\
			wl_caller_of_##children();	\
		return 0;				\
	}

/* The argument is 100,000 times the number of calls, plus the number of children. */
int workload_callers(unsigned long argument)
{
	unsigned long calls = argument / 100000;

	FOR_EACH_SIZE(CALL_IF_CHOSEN)
	return -EINVAL;
}
