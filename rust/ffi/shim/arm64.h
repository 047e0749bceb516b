/* SPDX-License-Identifier: GPL-2.0-only */
/* The part of shim.h that arch/arm64.rs needs. */

static const size_t RFTRACE_PREEMPT_OFFSET = offsetof(struct task_struct, thread_info.preempt_count);
static const bool RFTRACE_IS_PREEMPTIBLE = IS_ENABLED(CONFIG_PREEMPTION);

/* The features by which the module loader chooses between alternative instructions. */
static const unsigned short RFTRACE_CAP_VHE = ARM64_HAS_VIRT_HOST_EXTN;
static const unsigned short RFTRACE_CAP_ECV = ARM64_HAS_ECV;
static const unsigned short RFTRACE_CAP_PRIORITY_MASKING = ARM64_HAS_GIC_PRIO_MASKING;

static const unsigned int RFTRACE_DAIF_IRQS_OFF = PSR_I_BIT;
static const unsigned int RFTRACE_PMR_IRQS_ON = GIC_PRIO_IRQON;

/* What fgraph knows a frame by: here, the frame pointer of its caller. */
#ifdef arch_ftrace_regs
#define GRAPH_FRAME_KEY(fregs) (arch_ftrace_regs(fregs)->fp)
#else
#define GRAPH_FRAME_KEY(fregs) ((fregs)->fp)
#endif
/* A kprobe is a breakpoint before the site, so a kretprobe has replaced the return address by then. */
#define KRETPROBES_PRECEDE_SITES (IS_ENABLED(CONFIG_KRETPROBES) && !IS_ENABLED(CONFIG_KRETPROBE_ON_RETHOOK))
#define IS_32_BIT_SYSCALL() (READ_ONCE(current_thread_info()->flags) & _TIF_32BIT)
#define FOR_EACH_ARCH_UNEXPORTED(DO) DO(arch_timer_get_rate)

/* unexported.c */
unsigned int rftrace_arch_timer_get_rate(void);

/* arm64.c */
void rftrace_preempt_schedule(void);
unsigned long rftrace_counter_reader(void);
