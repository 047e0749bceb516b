/* SPDX-License-Identifier: GPL-2.0 */
/* What differs between architectures. The code is in a folder for each. */
#ifndef WORKLOAD_ARCH_H
#define WORKLOAD_ARCH_H

struct pt_regs;

#ifdef CONFIG_ARM64
#define RETURN_REGISTER "x0"
#define FOR_EACH_ARCH_COMMAND(X) X(counter_erratum) X(idle_driver)
static inline void sample_stack(struct pt_regs *regs) {}
#else
#define RETURN_REGISTER "rax"
#define FOR_EACH_ARCH_COMMAND(X) X(slow_clock) X(unstable_clock) X(sampled_calls) X(steps) X(call_depth)
int stacks_init(void);
void stacks_exit(void);
void sample_stack(struct pt_regs *regs);
#endif

/* In between, each NMI calls claim_nmi(). */
int nmi_init(void);
void nmi_cleanup(void);
void raise_nmi(unsigned int cpu);

#endif
