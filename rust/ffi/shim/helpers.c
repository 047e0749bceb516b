// SPDX-License-Identifier: GPL-2.0-only

/* Macros and inline functions for scheduling, memory, CPUs and modules, as plain functions. */

#include <linux/cpuhotplug.h>
#include <linux/mm.h>
#include <linux/percpu.h>
#include <linux/rculist.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/utsname.h>
#include <linux/vmalloc.h>

#include "shim.h"

void rftrace_arguments(struct ftrace_regs *fregs, u64 *arguments)
{
	arguments[0] = ftrace_regs_get_argument(fregs, 0);
	arguments[1] = ftrace_regs_get_argument(fregs, 1);
	arguments[2] = ftrace_regs_get_argument(fregs, 2);
	arguments[3] = ftrace_regs_get_argument(fregs, 3);
	arguments[4] = ftrace_regs_get_argument(fregs, 4);
	arguments[5] = ftrace_regs_get_argument(fregs, 5);
}

/* A failed load frees a module whatever references there are, so none is taken before it is live. */
bool rftrace_try_hold_self(void)
{
	return READ_ONCE(THIS_MODULE->state) == MODULE_STATE_LIVE && try_module_get(THIS_MODULE);
}

/*
 * Takes a reference on the next live module after `held`, which the caller keeps on the list.
 * The list is a circle through this module and a head in the kernel's own data.
 */
struct module *rftrace_next_live_module(struct module *held)
{
	struct module *mod = held;

	guard(rcu)();
	list_for_each_entry_continue_rcu(mod, &THIS_MODULE->list, list) {
		if (rftrace_is_module_address((unsigned long)&mod->list) &&
		    READ_ONCE(mod->state) == MODULE_STATE_LIVE && try_module_get(mod))
			return mod;
	}
	return NULL;
}

/* For NMIs whose tracepoints tell no duration. The first probe of an exit works it out for all. */
static DEFINE_PER_CPU(u64, nmi_start);
static DEFINE_PER_CPU(u64, nmi_duration);

void rftrace_nmi_begins(void)
{
	*raw_cpu_ptr(&nmi_start) = trace_clock_local();
}

u64 rftrace_nmi_duration(void)
{
	u64 *start = raw_cpu_ptr(&nmi_start), *duration = raw_cpu_ptr(&nmi_duration);

	if (*start)
		*duration = trace_clock_local() - *start;
	*start = 0;
	return *duration;
}

void rftrace_cond_resched(void)
{
	cond_resched();
}

bool rftrace_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

/* Returns false if a signal is pending. */
bool rftrace_sleep_interruptible(unsigned int milliseconds)
{
	schedule_timeout_interruptible(msecs_to_jiffies(milliseconds));
	return !signal_pending(current);
}

/* set_current_state() has a static key, and the kernel warns if it has no memory to link one. */
void rftrace_sleep_forever(void)
{
	DECLARE_COMPLETION_ONSTACK(never);

	wait_for_completion_state(&never, TASK_IDLE | TASK_FREEZABLE);
}

void rftrace_synchronize_rcu(void)
{
	synchronize_rcu_expedited();
}

void rftrace_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

unsigned long rftrace_total_pages(void)
{
	return totalram_pages();
}

/* Fails rather than have the OOM killer make room. */
#define GFP_ZEROED (GFP_KERNEL | __GFP_ZERO | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)

void *rftrace_alloc_zeroed_pages(size_t size)
{
	return __vmalloc(size, GFP_ZEROED);
}

/* A CPU that has never been plugged in may have no node yet. */
static int node_of(unsigned int cpu)
{
	int node = rftrace_cpu_possible(cpu) ? cpu_to_node(cpu) : NUMA_NO_NODE;

	return node != NUMA_NO_NODE && node_online(node) ? node : NUMA_NO_NODE;
}

void *rftrace_alloc_zeroed_pages_near(size_t size, unsigned int cpu)
{
	return rftrace_vmalloc_node(size, GFP_ZEROED, node_of(cpu));
}

/* One range with so many bytes for each CPU number, each part from its CPU's node. */
void *rftrace_alloc_zeroed_pages_per_cpu(size_t bytes_per_cpu)
{
	size_t count = DIV_ROUND_UP(bytes_per_cpu * nr_cpu_ids, PAGE_SIZE), taken;
	struct page **pages = kvmalloc_array(count, sizeof(*pages), GFP_KERNEL | __GFP_NOWARN);
	void *start = NULL;

	if (!pages)
		return NULL;
	for (taken = 0; taken < count; taken++) {
		pages[taken] = alloc_pages_node(node_of(taken * PAGE_SIZE / bytes_per_cpu),
						GFP_ZEROED, 0);
		if (!pages[taken])
			break;
		cond_resched();
	}
	/* With this flag, vfree() frees the pages and their array. */
	if (taken == count)
		start = vmap(pages, count, VM_MAP | VM_MAP_PUT_PAGES, PAGE_KERNEL);
	if (!start) {
		while (taken--)
			__free_page(pages[taken]);
		kvfree(pages);
	}
	return start;
}

void rftrace_free_pages(void *pages)
{
	vfree(pages);
}

/* Maps the pages of two ranges in the vmalloc area once more, one after the other. */
void *rftrace_map_both(const void *first, size_t first_pages, const void *second,
		       size_t second_pages)
{
	size_t count = first_pages + second_pages;
	struct page **pages = kvmalloc_array(count, sizeof(*pages), GFP_KERNEL | __GFP_NOWARN);
	void *start;

	if (!pages)
		return NULL;
	for (size_t i = 0; i < first_pages; i++)
		pages[i] = vmalloc_to_page(first + i * PAGE_SIZE);
	for (size_t i = 0; i < second_pages; i++)
		pages[first_pages + i] = vmalloc_to_page(second + i * PAGE_SIZE);
	start = vmap(pages, count, VM_MAP, PAGE_KERNEL);
	kvfree(pages);
	return start;
}

void rftrace_unmap(void *start)
{
	vunmap(start);
}

void __percpu *rftrace_alloc_percpu_pointer(void)
{
	return alloc_percpu(void *);
}

void rftrace_free_percpu_pointer(void __percpu *pointer)
{
	free_percpu(pointer);
}

/* Callbacks call this, so it leaves out the bounds check of per_cpu_ptr(), which can report. */
void *rftrace_per_cpu_ptr(void __percpu *pointer, unsigned int cpu)
{
	return (void *)((unsigned long)pointer + *(__per_cpu_offset + cpu));
}

unsigned int rftrace_cpu_id_limit(void)
{
	return nr_cpu_ids;
}

unsigned int rftrace_online_cpu_count(void)
{
	return num_online_cpus();
}

bool rftrace_cpu_possible(unsigned int cpu)
{
	return cpu < nr_cpu_ids && cpu_possible(cpu);
}

bool rftrace_cpu_online(unsigned int cpu)
{
	return cpu < nr_cpu_ids && cpu_online(cpu);
}

void rftrace_cpus_read_lock(void)
{
	cpus_read_lock();
}

void rftrace_cpus_read_unlock(void)
{
	cpus_read_unlock();
}

/* Returns the state to remove, or an error. */
int rftrace_cpuhp_add(int (*prepare)(unsigned int, struct hlist_node *), struct hlist_node *node)
{
	int state = cpuhp_setup_state_multi(CPUHP_BP_PREPARE_DYN, "rftrace:prepare", prepare, NULL);
	int error;

	if (state < 0)
		return state;
	error = cpuhp_state_add_instance(state, node);
	if (error)
		cpuhp_remove_multi_state(state);
	return error ?: state;
}

void rftrace_cpuhp_remove(int state, struct hlist_node *node)
{
	cpuhp_state_remove_instance_nocalls(state, node);
	cpuhp_remove_multi_state(state);
}

/* Hides the address as far as kptr_restrict says. */
int rftrace_print_pointer(char *buffer, size_t size, unsigned long address)
{
	return scnprintf(buffer, size, "0x%pK", (void *)address);
}

const char *rftrace_kernel_release(void)
{
	return init_utsname()->release;
}
