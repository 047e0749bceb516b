// SPDX-License-Identifier: GPL-2.0
/* The calls that are made in task context. */
#include <linux/bottom_half.h>
#include <linux/cpumask.h>
#include <linux/delay.h>
#include <linux/ktime.h>
#include <linux/sched/signal.h>
#include <linux/wait.h>

#include "workload.h"

/* Deeper than fgraph's return stack, and well within the task's own. */
#define MAX_RECURSION 200
#define MAX_SPIN_US (5 * USEC_PER_SEC)

enum { MASK_IRQS = 1, MASK_BH = 2, MASK_PREEMPTION = 4, MASK_MIGRATION = 8 };

atomic_t parked_tasks;
static atomic_t releases;
static DECLARE_WAIT_QUEUE_HEAD(parking);

/* For kernels that do not preempt by themselves. */
static __always_inline void allow_preemption(void)
{
	if (need_resched())
		cond_resched();
}

/* Two functions that no tracer can attach to. */
static __always_inline void wl_inlined(void)
{
	barrier();
}

static exact notrace void wl_untraceable(void)
{
	wl_inlined();
}

exact void wl_leaf(void)
{
	barrier();
}

int workload_leaves(unsigned long count)
{
	while (count--)
		wl_leaf();
	return 0;
}

static exact void wl_twig(void)
{
	wl_leaf();
}

static exact void wl_branch(void)
{
	wl_leaf();
	wl_twig();
}

static exact void wl_tree(void)
{
	wl_branch();
	wl_untraceable();
	wl_leaf();
}

int workload_tree(unsigned long count)
{
	while (count--)
		wl_tree();
	return 0;
}

/* Trees that nothing interrupts. */
int workload_shielded(unsigned long count)
{
	guard(irq)();
	return workload_tree(min(count, 1000UL));
}

static exact void wl_recurse(unsigned long depth)
{
	if (depth > 1)
		wl_recurse(depth - 1);
	barrier();
}

int workload_recurse(unsigned long depth)
{
	if (depth < 1 || depth > MAX_RECURSION)
		return -EINVAL;
	wl_recurse(depth);
	return 0;
}

int workload_tail(unsigned long unused)
{
	wl_tail();
	return 0;
}

/* Named as gcc names a clone, whichever compiler builds it. */
static void wl_cloned(void) __asm__("wl_cloned.isra.0");

static exact void wl_cloned(void)
{
	barrier();
}

int workload_clone(unsigned long unused)
{
	wl_cloned();
	return 0;
}

static exact void wl_spin(unsigned long us)
{
	u64 end = ktime_get_mono_fast_ns() + us * NSEC_PER_USEC;

	while (ktime_get_mono_fast_ns() < end)
		allow_preemption();
}

int workload_spin(unsigned long us)
{
	if (us > MAX_SPIN_US)
		return -EINVAL;
	wl_spin(us);
	return 0;
}

exact void wl_sleep(unsigned long us)
{
	usleep_range(us, us);
}

static exact void wl_sleeper(unsigned long us)
{
	wl_leaf();
	wl_sleep(us);
	wl_leaf();
}

int workload_sleep(unsigned long us)
{
	wl_sleeper(us);
	return 0;
}

exact int wl_park(void)
{
	int seen = atomic_read(&releases);
	int error;

	/* Fully ordered: whoever sees this task counted can only release it after the read above. */
	atomic_inc_return(&parked_tasks);
	error = wait_event_interruptible(parking, atomic_read(&releases) != seen);
	atomic_dec(&parked_tasks);
	return error;
}

static exact int wl_parker(void)
{
	int error = wl_park();

	wl_leaf();
	return error;
}

int workload_park(unsigned long unused)
{
	return wl_parker();
}

static exact int wl_errand(bool parks)
{
	return parks ? wl_park() : 0;
}

/* One function, in a call that parks and in short calls that nothing interrupts. */
int workload_long_errand(unsigned long unused)
{
	return wl_errand(true);
}

int workload_errands(unsigned long count)
{
	guard(irq)();
	for (count = min(count, 1000UL); count; count--)
		wl_errand(false);
	return 0;
}

/*
 * Like parking, but the task leaves its CPU only when it is preempted. If it makes calls, a
 * preemption often finds it in one that has no stack frame.
 */
static exact void wl_hog(bool makes_calls)
{
	int seen = atomic_read(&releases);

	atomic_inc_return(&parked_tasks);
	while (atomic_read(&releases) == seen && !signal_pending(current)) {
		allow_preemption();
		if (!makes_calls)
			continue;
		for (int i = 0; i < 1000; i++)
			wl_untraceable();
		wl_leaf();
	}
	atomic_dec(&parked_tasks);
}

int workload_hog(unsigned long makes_calls)
{
	wl_hog(makes_calls);
	return 0;
}

int workload_release(unsigned long unused)
{
	atomic_inc_return(&releases);
	wake_up_all(&parking);
	return 0;
}

static exact int wl_migrate(unsigned int cpu)
{
	int error;

	wl_leaf();
	error = set_cpus_allowed_ptr(current, cpumask_of(cpu));
	wl_leaf();
	return error;
}

int workload_migrate(unsigned long cpu)
{
	return cpu < nr_cpu_ids ? wl_migrate(cpu) : -EINVAL;
}

int workload_masked(unsigned long mask)
{
	if (mask & MASK_MIGRATION)
		migrate_disable();
	if (mask & MASK_PREEMPTION)
		preempt_disable();
	if (mask & MASK_BH)
		local_bh_disable();
	if (mask & MASK_IRQS)
		local_irq_disable();

	wl_leaf();

	if (mask & MASK_IRQS)
		local_irq_enable();
	if (mask & MASK_BH)
		local_bh_enable();
	if (mask & MASK_PREEMPTION)
		preempt_enable();
	if (mask & MASK_MIGRATION)
		migrate_enable();
	return 0;
}
