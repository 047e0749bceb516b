// SPDX-License-Identifier: GPL-2.0
/* An empty callback on wl_leaf(): the least that any function tracer can cost. */
#include <linux/ftrace.h>
#include <linux/mutex.h>

#include "workload.h"

static notrace void do_nothing(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			       struct ftrace_regs *regs)
{
}

static DEFINE_MUTEX(floor_lock);
static struct ftrace_ops floor_ops;
static bool attached;

static int attach(void)
{
	char name[] = "wl_leaf";
	int error;

	floor_ops = (struct ftrace_ops){ .func = do_nothing };
	error = ftrace_set_filter(&floor_ops, name, strlen(name), 1) ?:
		register_ftrace_function(&floor_ops);
	if (error)
		ftrace_free_filter(&floor_ops);
	attached = !error;
	return error;
}

int workload_floor(unsigned long on)
{
	guard(mutex)(&floor_lock);

	if (on)
		return attached ? -EBUSY : attach();
	if (attached) {
		WARN_ON(unregister_ftrace_function(&floor_ops));
		ftrace_free_filter(&floor_ops);
		attached = false;
	}
	return 0;
}
