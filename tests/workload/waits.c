// SPDX-License-Identifier: GPL-2.0
/*
 * Waits whose cause is known.
 *
 * hold_LOCK MS takes a lock, and keeps it for so long after another task has come for it; with 0,
 * until "release". take_LOCK waits for it. await_WAKER US waits for an interrupt or a worker.
 */
#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/mutex.h>
#include <linux/rtmutex.h>
#include <linux/rwsem.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "workload.h"

enum lock { MUTEX, WRITER, READER, RT };

static DEFINE_MUTEX(the_mutex);
static DECLARE_RWSEM(the_rwsem);
static DEFINE_RT_MUTEX(the_rt_mutex);
static DECLARE_WAIT_QUEUE_HEAD(holders);
static atomic_t takers;

static __always_inline int acquire(enum lock lock)
{
	if (lock == READER)
		return down_read_killable(&the_rwsem);
	if (lock == MUTEX)
		mutex_lock(&the_mutex);
	else if (lock == WRITER)
		down_write(&the_rwsem);
	else
		rt_mutex_lock(&the_rt_mutex);
	return 0;
}

static __always_inline void let_go(enum lock lock)
{
	if (lock == READER)
		up_read(&the_rwsem);
	else if (lock == MUTEX)
		mutex_unlock(&the_mutex);
	else if (lock == WRITER)
		up_write(&the_rwsem);
	else
		rt_mutex_unlock(&the_rt_mutex);
}

static exact int wl_keep_lock(enum lock lock, unsigned long ms)
{
	int seen = atomic_read(&takers);
	int error = acquire(lock);

	if (error)
		return error;
	if (ms) {
		atomic_inc(&parked_tasks);
		error = wait_event_interruptible(holders, atomic_read(&takers) != seen);
		atomic_dec(&parked_tasks);
		msleep_interruptible(error ? 0 : ms);
	} else {
		error = wl_park();
	}
	let_go(lock);
	return error;
}

static exact int wl_want_lock(enum lock lock)
{
	int error = acquire(lock);

	if (!error)
		let_go(lock);
	return error;
}

#define LOCK_COMMANDS(name, lock)			\
	int workload_hold_##name(unsigned long ms)	\
	{						\
		return wl_keep_lock(lock, ms);		\
	}						\
	int workload_take_##name(unsigned long unused)	\
	{						\
		atomic_inc(&takers);			\
		wake_up_all(&holders);			\
		return wl_want_lock(lock);		\
	}

LOCK_COMMANDS(mutex, MUTEX)
LOCK_COMMANDS(write, WRITER)
LOCK_COMMANDS(read, READER)
LOCK_COMMANDS(rt, RT)

/* For one task at a time. */
static DECLARE_COMPLETION(answer);
static struct hrtimer answer_timer;

static exact enum hrtimer_restart wl_answer(struct hrtimer *timer)
{
	complete(&answer);
	return HRTIMER_NORESTART;
}

static void answer_from_worker(struct work_struct *work)
{
	wl_answer(NULL);
}

static DECLARE_DELAYED_WORK(answer_work, answer_from_worker);

static exact void wl_await(void)
{
	wait_for_completion(&answer);
}

static int await_timer(unsigned long us, enum hrtimer_mode mode)
{
	set_up_timer(&answer_timer, wl_answer, mode);
	hrtimer_start(&answer_timer, us * NSEC_PER_USEC, mode);
	wl_await();
	hrtimer_cancel(&answer_timer);
	return 0;
}

int workload_await_hardirq(unsigned long us)
{
	return await_timer(us, HRTIMER_MODE_REL_HARD);
}

int workload_await_softirq(unsigned long us)
{
	return await_timer(us, HRTIMER_MODE_REL_SOFT);
}

int workload_await_worker(unsigned long us)
{
	schedule_delayed_work(&answer_work, usecs_to_jiffies(us));
	wl_await();
	flush_delayed_work(&answer_work);
	return 0;
}
