// SPDX-License-Identifier: GPL-2.0
/* Calls from hard interrupts, soft interrupts and NMIs: one on demand, or a storm from timers. */
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/irq_work.h>
#include <linux/mutex.h>
#include <linux/smp.h>
#include <asm/irq_regs.h>

#include "workload.h"

#define MIN_PERIOD_US 50
#define MAX_HANDLER_US 10000

atomic_long_t interrupt_counts[CONTEXTS];

/* How long each handler spins. */
static unsigned long handler_us;

int workload_handler_us(unsigned long us)
{
	if (us > MAX_HANDLER_US)
		return -EINVAL;
	WRITE_ONCE(handler_us, us);
	return 0;
}

static exact void wl_count(enum context context)
{
	if (READ_ONCE(handler_us))
		busy_wait(READ_ONCE(handler_us));
	atomic_long_inc(&interrupt_counts[context]);
}

static exact void wl_hardirq(void)
{
	wl_count(HARDIRQ);
}

static exact void wl_softirq(void)
{
	wl_count(SOFTIRQ);
}

exact void wl_nmi(void)
{
	wl_count(NMI);
}

/* An NMI does not say who sent it, and the kernel complains about one that nobody claims. */
static struct cpumask nmi_expected;

/* Returns whether this NMI was the workload's. */
exact bool claim_nmi(void)
{
	if (!cpumask_test_cpu(smp_processor_id(), &nmi_expected))
		return false;
	wl_nmi();
	panic_if_doomed();
	cpumask_clear_cpu(smp_processor_id(), &nmi_expected);
	return true;
}

static void send_nmi(unsigned int cpu)
{
	if (!cpumask_test_and_set_cpu(cpu, &nmi_expected))
		raise_nmi(cpu);
}

static void on_irq_work(struct irq_work *work)
{
	wl_hardirq();
}

static void on_tasklet(struct tasklet_struct *tasklet)
{
	wl_softirq();
}

static struct irq_work single_hardirq = IRQ_WORK_INIT_HARD(on_irq_work);
static DECLARE_TASKLET(single_softirq, on_tasklet);

/* Returns once one interrupt has run on this CPU. */
static exact void wl_interrupted(enum context context)
{
	long before = atomic_long_read(&interrupt_counts[context]);

	if (context == HARDIRQ) {
		/* Holds the interrupt back, so that it always finds the same preemption depth. */
		local_irq_disable();
		irq_work_queue(&single_hardirq);
		local_irq_enable();
	} else if (context == SOFTIRQ) {
		local_bh_disable();
		tasklet_schedule(&single_softirq);
		local_bh_enable();
	} else {
		send_nmi(smp_processor_id());
	}
	while (atomic_long_read(&interrupt_counts[context]) == before)
		cpu_relax();
}

int workload_interrupt(unsigned long context)
{
	if (context >= CONTEXTS)
		return -EINVAL;
	/* PREEMPT_RT runs no softirq while preemption is off. */
	if (IS_ENABLED(CONFIG_PREEMPT_RT) && context == SOFTIRQ) {
		migrate_disable();
		wl_interrupted(context);
		migrate_enable();
	} else {
		preempt_disable();
		wl_interrupted(context);
		preempt_enable();
	}
	return 0;
}

static DEFINE_MUTEX(storm_lock);
static struct storm {
	struct hrtimer timer;
	ktime_t period;
} storms[CONTEXTS];

static enum hrtimer_restart on_timer(struct hrtimer *timer)
{
	struct storm *storm = container_of(timer, struct storm, timer);
	unsigned int cpu;

	if (storm == &storms[HARDIRQ]) {
		sample_stack(get_irq_regs());
		wl_hardirq();
	} else if (storm == &storms[SOFTIRQ]) {
		wl_softirq();
	} else {
		/* Only an NMI from another CPU can land anywhere in the code that it interrupts. */
		for_each_online_cpu(cpu)
			if (cpu != smp_processor_id())
				send_nmi(cpu);
	}
	/* A whole period from now, so that a slow machine still runs its tasks in between. */
	hrtimer_set_expires(timer, ktime_add(ktime_get(), storm->period));
	return HRTIMER_RESTART;
}

static enum hrtimer_mode timer_mode(enum context context)
{
	return context == SOFTIRQ ? HRTIMER_MODE_REL_PINNED_SOFT : HRTIMER_MODE_REL_PINNED_HARD;
}

/* The timer runs on the calling CPU. */
static int start_storm(enum context context, unsigned long period_us)
{
	struct storm *storm = &storms[context];

	guard(mutex)(&storm_lock);

	if (period_us < MIN_PERIOD_US || period_us > USEC_PER_SEC)
		return -EINVAL;
	hrtimer_cancel(&storm->timer);
	storm->period = period_us * NSEC_PER_USEC;
	hrtimer_start(&storm->timer, storm->period, timer_mode(context));
	return 0;
}

int workload_hardirqs(unsigned long period_us)
{
	return start_storm(HARDIRQ, period_us);
}

int workload_softirqs(unsigned long period_us)
{
	return start_storm(SOFTIRQ, period_us);
}

int workload_nmis(unsigned long period_us)
{
	return start_storm(NMI, period_us);
}

/* Ends the storms. The counters are final when this returns. */
int workload_calm(unsigned long unused)
{
	guard(mutex)(&storm_lock);

	WRITE_ONCE(handler_us, 0);
	for (int context = 0; context < CONTEXTS; context++)
		hrtimer_cancel(&storms[context].timer);
	while (!cpumask_empty(&nmi_expected))
		cpu_relax();
	return 0;
}

int interrupts_init(void)
{
	for (int context = 0; context < CONTEXTS; context++)
		set_up_timer(&storms[context].timer, on_timer, timer_mode(context));
	return nmi_init();
}

void interrupts_exit(void)
{
	workload_calm(0);
	irq_work_sync(&single_hardirq);
	tasklet_kill(&single_softirq);
	nmi_cleanup();
}
