// SPDX-License-Identifier: GPL-2.0
/* Empty callbacks on wl_leaf(): the least that any function tracer, or graph tracer, can cost. */
#include <linux/ftrace.h>
#include <linux/kallsyms.h>
#include <linux/kprobes.h>
#include <linux/mutex.h>
#include <linux/rcupdate.h>
#include <linux/static_call.h>

#include "workload.h"

enum floor { NO_FLOOR, ENTRY_FLOOR, GRAPH_FLOOR };

/* None is exported, and under IBT only a direct call may reach them. */
DEFINE_STATIC_CALL_NULL(floor_lookup, kallsyms_lookup_name);
DEFINE_STATIC_CALL_NULL(floor_register_graph, register_ftrace_graph);
DEFINE_STATIC_CALL_NULL(floor_unregister_graph, unregister_ftrace_graph);

/* The callbacks' arguments differ between kernels. */
static notrace void do_nothing(void)
{
}

static notrace int want_return(void)
{
	return 1;
}

static DEFINE_MUTEX(floor_lock);
static struct fgraph_ops floor_ops;
static enum floor attached;

static void *find(const char *name)
{
	struct kprobe probe = { .symbol_name = name, .flags = KPROBE_FLAG_DISABLED };

	if (register_kprobe(&probe))
		return NULL;
	unregister_kprobe(&probe);
	return probe.addr;
}

static int register_graph(void)
{
	void *lookup = find("kallsyms_lookup_name");

	if (!lookup)
		return -ENOENT;
	static_call_update(floor_lookup, lookup);
	static_call_update(floor_register_graph, (void *)static_call(floor_lookup)("register_ftrace_graph"));
	static_call_update(floor_unregister_graph, (void *)static_call(floor_lookup)("unregister_ftrace_graph"));
	floor_ops.entryfunc = (void *)want_return;
	floor_ops.retfunc = (void *)do_nothing;
	return static_call(floor_register_graph)(&floor_ops);
}

static int register_entry(void)
{
	floor_ops.ops.func = (void *)do_nothing;
	return register_ftrace_function(&floor_ops.ops);
}

static int attach(enum floor floor)
{
	char name[] = "wl_leaf";
	int error;

	memset(&floor_ops, 0, sizeof(floor_ops));
	error = ftrace_set_filter(&floor_ops.ops, name, strlen(name), 1) ?:
		floor == GRAPH_FLOOR ? register_graph() : register_entry();
	if (error)
		ftrace_free_filter(&floor_ops.ops);
	else
		attached = floor;
	return error;
}

int workload_floor(unsigned long floor)
{
	guard(mutex)(&floor_lock);

	if (floor > GRAPH_FLOOR)
		return -EINVAL;
	if (floor)
		return attached ? -EBUSY : attach(floor);
	if (attached == GRAPH_FLOOR) {
		static_call(floor_unregister_graph)(&floor_ops);
		synchronize_rcu_tasks();
	} else if (attached) {
		WARN_ON(unregister_ftrace_function(&floor_ops.ops));
	}
	if (attached)
		ftrace_free_filter(&floor_ops.ops);
	attached = NO_FLOOR;
	return 0;
}

/* Calls a kernel function that only returns a constant: BPF needs BTF, which this module may lack. */
int workload_kernel_leaves(unsigned long count)
{
	while (count--)
		get_completed_synchronize_rcu();
	return 0;
}
