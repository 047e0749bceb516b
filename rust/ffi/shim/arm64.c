// SPDX-License-Identifier: GPL-2.0-only
/* The variables and layouts behind arch/arm64.rs. */
#include <asm/alternative.h>
#include <clocksource/arm_arch_timer.h>

#include "shim.h"

/* Rust's alternative! writes these entries. */
static_assert(sizeof(struct alt_instr) == 12);
static_assert(offsetof(struct alt_instr, orig_offset) == 0);
static_assert(offsetof(struct alt_instr, alt_offset) == 4);
static_assert(offsetof(struct alt_instr, cpucap) == 8);
static_assert(offsetof(struct alt_instr, orig_len) == 10);
static_assert(offsetof(struct alt_instr, alt_len) == 11);

/* The function by which the kernel reads the system counter. */
unsigned long rftrace_counter_reader(void)
{
	return (unsigned long)READ_ONCE(arch_timer_read_counter);
}

void rftrace_preempt_schedule(void)
{
#ifdef CONFIG_PREEMPTION
	__preempt_schedule_notrace();
#endif
}
