// SPDX-License-Identifier: GPL-2.0-only
/* The per-CPU data of hooks/trampoline.rs, and what hooks/fgraph/entry.rs asks of fgraph. */
#include <linux/percpu.h>

#include "shim.h"

DEFINE_PER_CPU(struct rftrace_trampoline_cpu [2], rftrace_trampoline_cpus);

struct rftrace_fgraph rftrace_fgraph __read_mostly;

/* fgraph's ftrace_graph_active, and the ftrace_ops that has the sites of all its users. */
static const int *user_count;
static struct ftrace_ops *graph_ops;

/* The task that is in rftrace_push_by_fgraph(). */
static struct task_struct *pushing_task;

#ifdef CONFIG_X86_64
extern char rftrace_trampoline_function[], rftrace_trampoline_function_unaccounted[];
extern char rftrace_trampoline_graph[], rftrace_trampoline_graph_unaccounted[];

unsigned long rftrace_trampoline_address(unsigned int kind)
{
	bool is_graph = kind == RFTRACE_TRAMPOLINE_GRAPH;

	if (cpu_feature_enabled(X86_FEATURE_CALL_DEPTH))
		return (unsigned long)(is_graph ? rftrace_trampoline_graph : rftrace_trampoline_function);
	return (unsigned long)(is_graph ? rftrace_trampoline_graph_unaccounted :
					  rftrace_trampoline_function_unaccounted);
}

/* Has fgraph push a frame for a call that is never made. Interrupts must be off. */
void rftrace_push_by_fgraph(unsigned long site, unsigned long *return_address)
{
	/* A struct ftrace_regs begins with these. */
	struct pt_regs regs = { .ip = site + MCOUNT_INSN_SIZE, .sp = (unsigned long)return_address };

	WRITE_ONCE(pushing_task, current);
	rftrace_ftrace_graph_func(site, (struct ftrace_regs *)&regs);
	WRITE_ONCE(pushing_task, NULL);
}
#else
unsigned long rftrace_trampoline_address(unsigned int kind)
{
	return 0;
}

void rftrace_push_by_fgraph(unsigned long site, unsigned long *return_address)
{
}
#endif

/* No site may be calling that trampoline. */
void rftrace_set_trampoline_state(unsigned int kind, const void *state)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		per_cpu(rftrace_trampoline_cpus, cpu)[kind].state = state;
}

void rftrace_cache_task(unsigned int kind, u64 key, bool is_selected)
{
	/* An index would make UBSAN add a call of traceable code. */
	struct rftrace_trampoline_cpu __percpu *cpu = rftrace_trampoline_cpus + kind;

	if (is_selected)
		this_cpu_write(cpu->selected_task, key);
	else
		this_cpu_write(cpu->rejected_task, key);
}

/* Called once, at load. Fails if the kernel has no symbols for its data. */
bool rftrace_find_fgraph_data(void)
{
	const struct static_key *is_dead = (void *)rftrace_kallsyms_lookup_name("kill_ftrace_graph");

	rftrace_fgraph.return_to_handler = rftrace_kallsyms_lookup_name("return_to_handler");
	rftrace_fgraph.is_dead = is_dead ? &is_dead->enabled.counter : NULL;
	user_count = (void *)rftrace_kallsyms_lookup_name("ftrace_graph_active");
	graph_ops = (void *)rftrace_kallsyms_lookup_name("graph_ops");
	return is_dead && user_count && graph_ops;
}

/* Zero also if the kernel has no symbols for its data. */
int rftrace_fgraph_user_count(void)
{
	return user_count ? READ_ONCE(*user_count) : 0;
}

/* Preemption must be off. */
bool rftrace_fgraph_has_site(unsigned long site)
{
	return rftrace_ftrace_ops_test(graph_ops, site);
}

/* The count is of the running task's calls that have found its return stack full. */
void rftrace_add_overruns(int count)
{
	atomic_add(count, &current->trace_overrun);
}

/* Whether fgraph would pass over a call here, as it does inside the recursion guard. */
bool rftrace_holds_recursion_lock_twice(void)
{
	unsigned long both = BIT(TRACE_FTRACE_START + trace_get_context_bit()) | RFTRACE_RECURSION_TRANSITION;

	return (READ_ONCE(current->trace_recursion) & both) == both;
}

unsigned long *rftrace_return_address_place(struct ftrace_regs *fregs)
{
	return (unsigned long *)GRAPH_FRAME_KEY(fregs);
}

static int refuse(struct ftrace_graph_ent *event, struct fgraph_ops *gops)
{
	return READ_ONCE(pushing_task) == current;
}

static int refuse_with_registers(struct ftrace_graph_ent *event, struct fgraph_ops *gops,
				 struct ftrace_regs *fregs)
{
	return refuse(event, gops);
}

/* Makes `gops` refuse every entry but that of rftrace_push_by_fgraph(). */
void rftrace_set_refusing_entry(struct fgraph_ops *gops)
{
	gops->entryfunc = __builtin_choose_expr(GRAPH_PASSES_REGISTERS, refuse_with_registers, refuse);
}
