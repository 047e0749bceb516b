// SPDX-License-Identifier: GPL-2.0
/* Calls whose trees outgrow their memory, hold a long interrupt, or never stop growing. */
#include <linux/errno.h>
#include <linux/irq_work.h>
#include <linux/jiffies.h>
#include <linux/sched/signal.h>

#include "workload.h"

#define BATCH_CALLS 999
#define TREADMILL_SECONDS 20
#define GUILTY_US (200 * USEC_PER_MSEC)

static exact void wl_batch(void)
{
	for (int count = 0; count < BATCH_CALLS; count++)
		wl_leaf();
}

static exact int wl_refuse(int error)
{
	OPTIMIZER_HIDE_VAR(error);
	barrier();
	return error;
}

static exact int wl_guilty(int error)
{
	if (!error)
		wl_sleep(GUILTY_US);
	return wl_refuse(error);
}

static exact int wl_clean_up(void)
{
	wl_batch();
	return wl_refuse(0);
}

/* So many batches come before the guilty call, and 20 come after it. */
static exact int wl_marathon(unsigned long batches, int error)
{
	while (batches--) {
		wl_batch();
		wl_refuse(-EAGAIN);
		cond_resched();
	}
	error = wl_guilty(error);
	for (int count = 0; count < 20; count++)
		wl_clean_up();
	return error;
}

int workload_marathon(unsigned long batches)
{
	return wl_marathon(batches, 0);
}

int workload_lost_marathon(unsigned long batches)
{
	return wl_marathon(batches, -ENOSPC) == -ENOSPC ? 0 : -EIO;
}

static unsigned long intrusion_us;

static exact void wl_intruder(void)
{
	busy_wait(intrusion_us);
}

static void on_intrusion(struct irq_work *work)
{
	wl_intruder();
}

static exact void wl_victim(struct irq_work *work)
{
	irq_work_queue(work);
	while (irq_work_is_busy(work))
		barrier();
}

/* A call that does next to nothing, and is interrupted for so long. */
int workload_victim(unsigned long us)
{
	struct irq_work work = IRQ_WORK_INIT_HARD(on_intrusion);

	if (us > 500 * USEC_PER_MSEC)
		return -EINVAL;
	intrusion_us = us;
	wl_victim(&work);
	return 0;
}

static exact void wl_endless(bool makes_calls)
{
	unsigned long end = jiffies + TREADMILL_SECONDS * HZ;

	while (!signal_pending(current) && time_before(jiffies, end)) {
		if (makes_calls)
			wl_batch();
		cond_resched();
	}
}

/* Spins until a signal comes, but not for ever: meanwhile no tracer can unregister. */
int workload_treadmill(unsigned long makes_calls)
{
	wl_endless(makes_calls);
	return 0;
}
