// SPDX-License-Identifier: GPL-2.0-only

/* The system core operations behind suspend.rs. */

#include <linux/syscore_ops.h>

#include "shim.h"

static void (*notify)(void *data, bool is_resuming);
static void *notify_data;

#ifdef RFTRACE_HAS_STRUCT_SYSCORE
#define SYSCORE_PARAMETERS void *unused
#else
#define SYSCORE_PARAMETERS void
#endif

static int syscore_on_suspend(SYSCORE_PARAMETERS)
{
	notify(notify_data, false);
	return 0;
}

static void syscore_on_resume(SYSCORE_PARAMETERS)
{
	notify(notify_data, true);
}

static struct syscore_ops operations = {
	.suspend = syscore_on_suspend,
	.resume = syscore_on_resume,
};

#ifdef RFTRACE_HAS_STRUCT_SYSCORE
static struct syscore syscore = { .ops = &operations };
#define register_syscore_ops(operations) register_syscore(&syscore)
#define unregister_syscore_ops(operations) unregister_syscore(&syscore)
#endif

int rftrace_syscore_register(void (*function)(void *, bool), void *data)
{
	if (cmpxchg(&notify, NULL, function))
		return -EBUSY;
	notify_data = data;
	register_syscore_ops(&operations);
	return 0;
}

void rftrace_syscore_unregister(void)
{
	unregister_syscore_ops(&operations);
	smp_store_release(&notify, NULL);
}
