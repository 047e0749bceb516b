// SPDX-License-Identifier: GPL-2.0
/*
 * Calls through a function that every kind of tracer can attach to. For BPF it must be one of the
 * kernel's own, so it is srcu_notifier_call_chain(): that calls back, and a guest has no other use for it.
 */
#include <linux/notifier.h>

#include "workload.h"

static exact int wl_callee(unsigned long value, bool parks)
{
	return (parks ? wl_park() : 0) ?: value + 1;
}

static int on_notification(struct notifier_block *block, unsigned long value, void *parks)
{
	return wl_callee(value, *(bool *)parks);
}

static struct notifier_block block = { .notifier_call = on_notification };
SRCU_NOTIFIER_HEAD_STATIC(chain);

static exact int wl_caller(unsigned long value, bool parks)
{
	return srcu_notifier_call_chain(&chain, value, &parks) == value + 1 ? 0 : -EIO;
}

int workload_shared(unsigned long count)
{
	int error = 0;

	while (count-- && !error)
		error = wl_caller(count, false);
	return error;
}

int workload_shared_park(unsigned long unused)
{
	return wl_caller(0, true);
}

void shared_init(void)
{
	srcu_notifier_chain_register(&chain, &block);
}
