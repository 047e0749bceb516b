// SPDX-License-Identifier: GPL-2.0-only
/*
 * The per-CPU hooks of hooks/fgraph/slot.rs, and the calibration, which borrows them.
 *
 * A calibration times calls whose only cost is that of tracing them. The module has no fentry sites,
 * so it calls two of the kernel's functions: one that does nothing, inside one that only calls back.
 */

#include <linux/mutex.h>
#include <linux/percpu.h>
#include <linux/workqueue.h>

#include "shim.h"

DEFINE_PER_CPU(void * [RFTRACE_HOOKS], rftrace_hooks);

/* Keeps the hooks from changing while a calibration has put one CPU's aside. */
static DEFINE_MUTEX(hooks_lock);

void rftrace_set_hook(unsigned int slot, void *hook)
{
	unsigned int cpu;

	guard(mutex)(&hooks_lock);
	for_each_possible_cpu(cpu)
		smp_store_release(per_cpu_ptr(&rftrace_hooks[slot], cpu), hook);
}

struct overrun {
	const struct ftrace_graph_ent *event;
	unsigned long site;
	int index;
};

/*
 * Counts a call as one that the return stack had no room for. fgraph offers one event to its users
 * in the order of their indexes, and only the first of ours is to count it.
 */
void rftrace_count_overrun(const struct ftrace_graph_ent *event, int index)
{
	static DEFINE_PER_CPU(struct overrun [4], latest_by_level);
	struct overrun *latest = raw_cpu_ptr(&latest_by_level[interrupt_context_level()]);

	if (latest->event != event || latest->site != event->func || latest->index >= index)
		atomic_inc(&current->trace_overrun);
	latest->event = event;
	latest->site = event->func;
	latest->index = index;
}

#define TRAMPOLINE_STATE rftrace_trampoline_cpus[RFTRACE_TRAMPOLINE_GRAPH].state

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

/* No instance sees these calls. They go to `stand_in`, unless that is NULL. */
u64 rftrace_time_empty_calls(unsigned int calls, bool is_nested,
			     const struct rftrace_stand_in *stand_in)
{
	struct round round = { .calls = calls };
	struct rftrace_guard recursion;
	void *hooks[RFTRACE_HOOKS];
	unsigned long task_var = 0;
	const void *state = NULL;

	guard(mutex)(&hooks_lock);
	rftrace_guard_enter(&recursion, false);
	for (unsigned int slot = 0; slot < RFTRACE_HOOKS; slot++)
		hooks[slot] = this_cpu_xchg(rftrace_hooks[slot], NULL);
	if (stand_in) {
		task_var = xchg(stand_in->task_var, stand_in->value);
		/* fgraph only reports this count, and addresses nothing by it. */
		current->curr_ret_depth += stand_in->has_foreign_frames;
		this_cpu_write(rftrace_hooks[stand_in->slot], stand_in->hook);
	}
	if (stand_in && stand_in->trampoline_state) {
		state = this_cpu_xchg(TRAMPOLINE_STATE, stand_in->trampoline_state);
		this_cpu_write(rftrace_hooks[RFTRACE_TRAMPOLINE_HOOK], stand_in->hook);
		this_cpu_write(rftrace_hooks[stand_in->fast_index], stand_in->fast_hook);
	}

	if (is_nested)
		execute_in_process_context(make_calls, &round.work);
	else
		make_calls(&round.work.work);

	if (state) {
		this_cpu_write(rftrace_hooks[stand_in->fast_index], NULL);
		this_cpu_write(rftrace_hooks[RFTRACE_TRAMPOLINE_HOOK], NULL);
		this_cpu_write(TRAMPOLINE_STATE, state);
	}
	if (stand_in) {
		this_cpu_write(rftrace_hooks[stand_in->slot], NULL);
		current->curr_ret_depth -= stand_in->has_foreign_frames;
		WRITE_ONCE(*stand_in->task_var, task_var);
	}
	for (unsigned int slot = 0; slot < RFTRACE_HOOKS; slot++)
		this_cpu_write(rftrace_hooks[slot], hooks[slot]);
	rftrace_guard_exit(&recursion);
	return round.nanoseconds;
}
