// SPDX-License-Identifier: GPL-2.0-only

/*
 * The kernel functions that rftrace needs and no module is offered.
 *
 * They are found by name and reached through static calls. On x86 those are direct: the kernel removes
 * the landing pad of a function whose address it never takes, so with IBT a call through a pointer
 * would be fatal. arm64 keeps its landing pads, and its static calls may be pointers. Each call takes
 * its type from the kernel's own prototype.
 */

#include <linux/kmemleak.h>
#include <linux/sched/clock.h>
#include <linux/stacktrace.h>
#include <linux/static_call.h>
#include <linux/tracefs.h>
#include <linux/vmalloc.h>
#ifdef CONFIG_ARM64
#include <clocksource/arm_arch_timer.h>
#endif

#include "shim.h"

/* From kernel/trace/ftrace_internal.h, which modules cannot include. */
int ftrace_ops_test(struct ftrace_ops *ops, unsigned long ip, void *regs);

#define FOR_EACH_UNEXPORTED(DO)		\
	DO(kallsyms_on_each_symbol)	\
	DO(ftrace_location_range)	\
	DO(ftrace_ops_test)		\
	DO(register_ftrace_graph)	\
	DO(unregister_ftrace_graph)	\
	DO(fgraph_get_task_var)		\
	DO(fgraph_reserve_data)		\
	DO(fgraph_retrieve_data)	\
	DO(ftrace_graph_ret_addr)	\
	DO(ftrace_graph_get_ret_stack)	\
	DO(task_call_func)		\
	DO(idle_task)			\
	DO(arch_stack_walk)		\
	DO(is_module_address)		\
	DO(__vmalloc_node_noprof)	\
	DO(tracefs_create_dir)		\
	DO(tracefs_create_file)		\
	DO(tracefs_remove)		\
	FOR_EACH_ARCH_UNEXPORTED(DO)

#define DEFINE(name) DEFINE_STATIC_CALL_NULL(rftrace_to_##name, name);
#define CALL(name) static_call(rftrace_to_##name)

DEFINE(kallsyms_lookup_name)
FOR_EACH_UNEXPORTED(DEFINE)

/* Returns the name of a function that this kernel lacks, or NULL. */
const char *rftrace_bind_unexported(unsigned long kallsyms_lookup_name_address)
{
	unsigned long address;

	static_call_update(rftrace_to_kallsyms_lookup_name, (void *)kallsyms_lookup_name_address);

#define BIND(name)					\
	address = CALL(kallsyms_lookup_name)(#name);	\
	if (!address)					\
		return #name;				\
	static_call_update(rftrace_to_##name, (void *)address);

	FOR_EACH_UNEXPORTED(BIND)
	return NULL;
}

unsigned long rftrace_kallsyms_lookup_name(const char *name)
{
	return CALL(kallsyms_lookup_name)(name);
}

int rftrace_kallsyms_on_each_symbol(int (*fn)(void *, const char *, unsigned long), void *data)
{
	return CALL(kallsyms_on_each_symbol)(fn, data);
}

unsigned long rftrace_ftrace_location_range(unsigned long start, unsigned long end)
{
	return CALL(ftrace_location_range)(start, end);
}

bool rftrace_ftrace_ops_test(struct ftrace_ops *ops, unsigned long site)
{
	return CALL(ftrace_ops_test)(ops, site, NULL);
}

int rftrace_register_ftrace_graph(struct fgraph_ops *gops)
{
	return CALL(register_ftrace_graph)(gops);
}

void rftrace_unregister_ftrace_graph(struct fgraph_ops *gops)
{
	CALL(unregister_ftrace_graph)(gops);
}

/*
 * When its first user fails to register, fgraph goes on pointing at that user's ops, and at each
 * return of an old frame calls the user if the frame has its index. If that may be so for `gops`,
 * gives them an index that no frame has and returns true: they must then never be freed.
 */
bool rftrace_fgraph_abandon(struct fgraph_ops *gops)
{
	struct fgraph_ops **direct = (void *)CALL(kallsyms_lookup_name)("fgraph_direct_gops");

	if (direct && READ_ONCE(*direct) != gops)
		return false;
	WRITE_ONCE(gops->idx, BITS_PER_LONG - 1);
	kmemleak_ignore(gops);
	return true;
}

unsigned long *rftrace_fgraph_get_task_var(struct fgraph_ops *gops)
{
	return CALL(fgraph_get_task_var)(gops);
}

/* NULL until bound. */
struct task_struct *rftrace_idle_task(unsigned int cpu)
{
	return static_call_query(rftrace_to_idle_task) ? CALL(idle_task)(cpu) : NULL;
}

void *rftrace_fgraph_reserve_data(int idx, int size)
{
	return CALL(fgraph_reserve_data)(idx, size);
}

void *rftrace_fgraph_retrieve_data(int idx, int *size)
{
	return CALL(fgraph_retrieve_data)(idx, size);
}

const struct ftrace_ret_stack *rftrace_graph_frame(int from_top)
{
	return CALL(ftrace_graph_get_ret_stack)(current, from_top);
}

/*
 * Where the call of the top frame returns to, or 0. After a tail call the frame holds
 * return_to_handler; the result is then the address from a frame below, without its highest bit.
 */
unsigned long rftrace_top_return_address(void)
{
	const struct ftrace_ret_stack *frame = rftrace_graph_frame(0);
	unsigned long address;
	int index = 0;

	if (!frame)
		return 0;
	address = CALL(ftrace_graph_ret_addr)(current, &index, frame->ret, frame->retp);
	return address == frame->ret ? address : address & LONG_MAX;
}

/* The return address that the task's next kretprobe after `cursor` has replaced, or 0. */
static unsigned long next_kretprobe_caller(struct llist_node **cursor)
{
#if KRETPROBES_PRECEDE_SITES
	*cursor = *cursor ? (*cursor)->next : current->kretprobe_instances.first;
	if (*cursor)
		return (unsigned long)container_of(*cursor, struct kretprobe_instance, llist)->ret_addr;
#endif
	return 0;
}

/* The return address that fgraph or kretprobes replaced with `caller`. After tail calls both can have. */
unsigned long rftrace_true_caller(unsigned long caller, struct ftrace_regs *fregs,
				  unsigned long kretprobe_trampoline)
{
	unsigned long *slot = (unsigned long *)GRAPH_FRAME_KEY(fregs);
	struct llist_node *kretprobe = NULL;
	int frame = 0;

	for (;;) {
		caller = CALL(ftrace_graph_ret_addr)(current, &frame, caller, slot);
		if (!KRETPROBES_PRECEDE_SITES || caller != kretprobe_trampoline)
			return caller;
		caller = next_kretprobe_caller(&kretprobe);
	}
}

struct dentry *rftrace_tracefs_create_dir(const char *name, struct dentry *parent)
{
	return CALL(tracefs_create_dir)(name, parent);
}

struct dentry *rftrace_tracefs_create_file(const char *name, umode_t mode, struct dentry *parent,
					   void *data, const struct file_operations *fops)
{
	return CALL(tracefs_create_file)(name, mode, parent, data, fops);
}

void rftrace_tracefs_remove(struct dentry *dentry)
{
	CALL(tracefs_remove)(dentry);
}

int rftrace_task_call_func(struct task_struct *task, int (*function)(struct task_struct *, void *),
			   void *data)
{
	return CALL(task_call_func)(task, function, data);
}

struct stack_trace_room {
	unsigned long *addresses;
	unsigned int depth, capacity;
};

static bool store_address(void *data, unsigned long address)
{
	struct stack_trace_room *room = data;

	if (room->depth == room->capacity)
		return false;
	room->addresses[room->depth++] = address;
	return true;
}

/* stack_trace_save_tsk() would leave out schedule() and the other functions that a task waits in. */
unsigned int rftrace_task_stack_trace(struct task_struct *task, unsigned long *addresses,
				      unsigned int capacity)
{
	struct stack_trace_room room = { .addresses = addresses, .capacity = capacity };

	CALL(arch_stack_walk)(store_address, &room, task, NULL);
	return room.depth;
}

static bool store_unless_ours(void *data, unsigned long address)
{
	struct stack_trace_room *room = data;

	/* Asking for one more would unwind another frame in vain. */
	return (!room->depth && within_module(address, THIS_MODULE)) ||
	       (store_address(data, address) && room->depth < room->capacity);
}

/* The running task's stack, from the kernel function that has called this module. */
void rftrace_kernel_callers(unsigned long *addresses, unsigned int capacity)
{
	struct stack_trace_room room = { .addresses = addresses, .capacity = capacity };

	CALL(arch_stack_walk)(store_unless_ours, &room, current, NULL);
}

bool rftrace_is_module_address(unsigned long address)
{
	return CALL(is_module_address)(address);
}

#ifdef CONFIG_ARM64
unsigned int rftrace_arch_timer_get_rate(void)
{
	return CALL(arch_timer_get_rate)();
}
#else
bool rftrace_sched_clock_stable(void)
{
	return CALL(sched_clock_stable)();
}

void rftrace_ftrace_graph_func(unsigned long site, struct ftrace_regs *fregs)
{
	CALL(ftrace_graph_func)(site, 0, NULL, fregs);
}
#endif

/* The exported vzalloc_node() takes no flags, and so can wake the OOM killer. Fails until bound. */
void *rftrace_vmalloc_node(size_t size, gfp_t flags, int node)
{
	if (!static_call_query(rftrace_to___vmalloc_node_noprof))
		return NULL;
	return alloc_hooks(CALL(__vmalloc_node_noprof)(size, 1, flags, node, (void *)_RET_IP_));
}
