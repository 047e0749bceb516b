/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Call trees that tests can predict. The functions to trace are named wl_*. Each command of
 * /dev/workload is a function workload_NAME(), which that glob leaves out.
 */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include <linux/atomic.h>
#include <linux/hrtimer.h>
#include <linux/version.h>

#include "arch.h"
#include "exact.h"

enum context { HARDIRQ, SOFTIRQ, NMI, CONTEXTS };

extern atomic_long_t interrupt_counts[CONTEXTS];
extern atomic_t parked_tasks;

void wl_leaf(void);
void wl_sleep(unsigned long us);
void wl_tail(void);
void wl_nmi(void);
int wl_park(void);

void shared_init(void);
bool claim_nmi(void);
void panic_if_doomed(void);
int interrupts_init(void);
void interrupts_exit(void);
int wakeup_init(void);
void wakeup_exit(void);

static __always_inline void busy_wait(unsigned long us)
{
	/* This clock can be read in an NMI. */
	u64 end = ktime_get_mono_fast_ns() + us * NSEC_PER_USEC;

	/* No cpu_relax(): an emulator would give the turn to another CPU for far longer. */
	while (ktime_get_mono_fast_ns() < end)
		barrier();
}

static inline void set_up_timer(struct hrtimer *timer, enum hrtimer_restart (*run)(struct hrtimer *),
				enum hrtimer_mode mode)
{
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 13, 0)
	hrtimer_setup(timer, run, CLOCK_MONOTONIC, mode);
#else
	hrtimer_init(timer, CLOCK_MONOTONIC, mode);
	timer->function = run;
#endif
}

#define FOR_EACH_COMMAND(X)								\
	X(callers) X(leaves) X(tree) X(recurse) X(tail) X(clone) X(spin) X(sleep) X(park)		\
	X(release) X(migrate) X(masked) X(interrupt) X(hardirqs) X(softirqs) X(nmis)	\
	X(warn) X(oops) X(panic) X(ambush)						\
	X(calm) X(handler_us) X(hog) X(floor) X(wakeup) X(uneven) X(linger) X(value)	\
	X(fail) X(mislead) X(arguments) X(reads) X(parent) X(parents) X(shielded)	\
	X(errands) X(long_errand) X(marathon) X(lost_marathon) X(victim) X(treadmill)	\
	X(signatures) X(buried) X(shared) X(shared_park)				\
	X(objects) X(by_value) X(items) X(pointer)					\
	X(hold_mutex) X(hold_write) X(hold_read) X(hold_rt) X(take_mutex) X(take_write)	\
	X(take_read) X(take_rt) X(await_hardirq) X(await_softirq) X(await_worker)	\
	X(shielded_parent) X(truncate) X(kernel_leaves) FOR_EACH_ARCH_COMMAND(X)

#define DECLARE_COMMAND(name) int workload_##name(unsigned long argument);
FOR_EACH_COMMAND(DECLARE_COMMAND)

#endif
