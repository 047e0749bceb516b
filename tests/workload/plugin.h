/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The whole of two identical modules, which come and go while a tracer runs. Writing N to
 * the parameter "call" calls the module's own plugin_helper() N times.
 */
#include <linux/kstrtox.h>
#include <linux/module.h>

#include "exact.h"

static exact void plugin_helper(void)
{
	barrier();
}

/* Untraceable, so that a table of traceable functions cannot name this caller. */
static notrace int plugin_call(const char *text, const struct kernel_param *parameter)
{
	unsigned int count;
	int error = kstrtouint(text, 10, &count);

	while (!error && count--)
		plugin_helper();
	return error;
}

static const struct kernel_param_ops call_operations = { .set = plugin_call };
module_param_cb(call, &call_operations, NULL, 0200);

static exact int __init plugin_init(void)
{
	return 0;
}

/* Without one, a module that has an init function cannot be unloaded. */
static void __exit plugin_exit(void)
{
}

module_init(plugin_init);
module_exit(plugin_exit);
MODULE_DESCRIPTION("A module that comes and goes in rftrace's tests");
MODULE_LICENSE("GPL");
