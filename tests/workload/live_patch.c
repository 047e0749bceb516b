// SPDX-License-Identifier: GPL-2.0
/* Replaces the function that shared.c calls with one that does the same, and counts in "calls". */
#include <linux/livepatch.h>
#include <linux/module.h>
#include <linux/notifier.h>

static unsigned long calls;
module_param(calls, ulong, 0444);

static int patched_call_chain(struct srcu_notifier_head *chain, unsigned long value, void *data)
{
	static DEFINE_SPINLOCK(calls_lock);
	struct raw_notifier_head blocks;

	scoped_guard(spinlock, &calls_lock)
		calls++;
	guard(srcu)(&chain->srcu);
	RCU_INIT_POINTER(blocks.head, srcu_dereference(chain->head, &chain->srcu));
	return raw_notifier_call_chain(&blocks, value, data);
}

static struct klp_func functions[] = {
	{ .old_name = "srcu_notifier_call_chain", .new_func = patched_call_chain },
	{}
};
static struct klp_object objects[] = { { .funcs = functions }, {} };
static struct klp_patch patch = { .mod = THIS_MODULE, .objs = objects };

static int __init livepatch_init(void)
{
	return klp_enable_patch(&patch);
}

/* Without one, a module that has an init function cannot be unloaded. */
static void __exit livepatch_exit(void)
{
}

module_init(livepatch_init);
module_exit(livepatch_exit);
MODULE_DESCRIPTION("A live patch for rftrace's tests");
MODULE_LICENSE("GPL");
MODULE_INFO(livepatch, "Y");
