// SPDX-License-Identifier: GPL-2.0-only
/* What trampoline.S needs of C. Kbuild makes a header of it, as of the kernel's asm-offsets.c. */
#include <linux/kbuild.h>

#include "../../shim/shim.h"

#define TASK(name, field) OFFSET(TASK_##name, task_struct, field)
#define CPU(name, field) OFFSET(CPU_##name, rftrace_trampoline_cpu, field)

#ifdef CONFIG_ARCH_HAS_PREEMPT_LAZY
#define LAZY_FLAG _TIF_NEED_RESCHED_LAZY
#else
#define LAZY_FLAG 0
#endif

/* The two layouts of the preemption count that the assembly can put into a record. */
#define HAS_COUNT(resched_bit, hardirq_shift)					\
	(PREEMPT_NEED_RESCHED == 1UL << (resched_bit) &&			\
	 HARDIRQ_MASK == 0xfUL << (hardirq_shift) && NMI_MASK == 0xf0UL << (hardirq_shift))

static void __used offsets(void)
{
	TASK(THREAD_FLAGS, thread_info.flags);
	TASK(IDS, pid);
	TASK(MIGRATIONS, se.nr_migrations);
	TASK(MIGRATION_DEPTH, migration_disabled);
	TASK(NAME, comm);
	TASK(RETURN_STACK, ret_stack);
	TASK(RETURN_STACK_LENGTH, curr_ret_stack);

	DEFINE(CPU_BYTES, sizeof(struct rftrace_trampoline_cpu));
	CPU(STATE, state);
	CPU(SELECTED_TASK, selected_task);
	CPU(REJECTED_TASK, rejected_task);
	DEFINE(KIND_FUNCTION, RFTRACE_TRAMPOLINE_FUNCTION);
	DEFINE(KIND_GRAPH, RFTRACE_TRAMPOLINE_GRAPH);
	OFFSET(FGRAPH_RETURN_TO_HANDLER, rftrace_fgraph, return_to_handler);
	OFFSET(FGRAPH_VAR_OFFSET, rftrace_fgraph, var_offset);

#ifndef DECLARE_PER_CPU_CACHE_HOT
	OFFSET(HOT_CURRENT, pcpu_hot, current_task);
	OFFSET(HOT_PREEMPT_COUNT, pcpu_hot, preempt_count);
#endif
	DEFINE(COUNT_IS_64_BITS, PREEMPT_NEED_RESCHED > U32_MAX);
	DEFINE(RESCHED_FLAGS, _TIF_NEED_RESCHED | LAZY_FLAG);
	DEFINE(RESCHED_SCALE, RFTRACE_RECORD_NEED_RESCHED / _TIF_NEED_RESCHED);
	DEFINE(RECORDS_IN_ASSEMBLY,
	       !IS_ENABLED(CONFIG_PREEMPT_RT) && !IS_ENABLED(CONFIG_FRAME_POINTER) &&
	       (HAS_COUNT(63, 24) || HAS_COUNT(31, 16)) && (TIF_NEED_RESCHED == 3 || TIF_NEED_RESCHED == 4) &&
	       (!LAZY_FLAG || LAZY_FLAG == 2 * _TIF_NEED_RESCHED) &&
	       sizeof_field(struct task_struct, migration_disabled) == 2);
}
