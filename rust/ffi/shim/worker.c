// SPDX-License-Identifier: GPL-2.0-only

/* The macros behind worker.rs. */

#include <linux/freezer.h>
#include <linux/kthread.h>

#include "shim.h"

struct task_struct *rftrace_worker_start(int (*run)(void *), void *data, const char *name,
					 int name_length, int *error)
{
	struct task_struct *task = kthread_run(run, data, "%.*s", name_length, name);

	*error = PTR_ERR_OR_ZERO(task);
	return task;
}

void rftrace_worker_stop(struct task_struct *task)
{
	kthread_stop(task);
}

void rftrace_worker_raise_priority(struct task_struct *task)
{
	set_user_nice(task, MIN_NICE);
}

/* Returns false once the thread is to stop. A suspend freezes it here, and never while it patches. */
bool rftrace_worker_rest(unsigned int milliseconds)
{
	DECLARE_WAIT_QUEUE_HEAD_ONSTACK(nobody);

	set_freezable();
	wait_event_freezable_timeout(nobody, kthread_should_stop(), msecs_to_jiffies(milliseconds));
	return !kthread_should_stop();
}
