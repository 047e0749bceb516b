/* SPDX-License-Identifier: GPL-2.0-only */
/* The part of shim.h that arch/x86_64.rs needs. */
#include <asm/tsc.h>

#include "../arch/x86_64/constants.h"

/* The per-CPU variables that callbacks read inline: each a symbol and an offset into it. */
#ifdef DECLARE_PER_CPU_CACHE_HOT
extern char rftrace_current_symbol asm("current_task");
extern char rftrace_preempt_symbol asm("__preempt_count");
static const size_t RFTRACE_CURRENT_OFFSET = 0;
static const size_t RFTRACE_PREEMPT_OFFSET = 0;
#else
extern char rftrace_current_symbol asm("pcpu_hot");
extern char rftrace_preempt_symbol asm("pcpu_hot");
static const size_t RFTRACE_CURRENT_OFFSET = offsetof(struct pcpu_hot, current_task);
static const size_t RFTRACE_PREEMPT_OFFSET = offsetof(struct pcpu_hot, preempt_count);
#endif

/* What preempt_enable_notrace() calls. Under voluntary preemption the static call is a NOP. */
static const bool RFTRACE_IS_PREEMPTIBLE = IS_ENABLED(CONFIG_PREEMPTION);
#ifdef CONFIG_PREEMPT_DYNAMIC
void rftrace_preempt_schedule_thunk(void) asm("__SCT__preempt_schedule_notrace");
#else
void rftrace_preempt_schedule_thunk(void) asm("preempt_schedule_notrace_thunk");
#endif

static const bool RFTRACE_MAY_HAVE_VIRTUAL_IRQ_FLAG = IS_ENABLED(CONFIG_PARAVIRT_XXL);

/* What fgraph knows a frame by: here, the address of its return address. */
#define GRAPH_FRAME_KEY(fregs) ftrace_regs_get_stack_pointer(fregs)
#define KRETPROBES_PRECEDE_SITES 0
#define IS_32_BIT_SYSCALL() in_ia32_syscall()
#define FOR_EACH_ARCH_UNEXPORTED(DO) DO(sched_clock_stable) DO(ftrace_graph_func)

/* unexported.c */
bool rftrace_sched_clock_stable(void);

/* x86_64.c */
bool rftrace_has_virtual_irq_flag(void);
unsigned long rftrace_save_flags(void);

/* arch/x86_64/syscalls.c */
void rftrace_find_syscall_entries(void);
unsigned long rftrace_syscall_entry_without_frame(struct task_struct *task, unsigned long address,
						  unsigned long site);
