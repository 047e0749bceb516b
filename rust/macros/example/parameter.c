// SPDX-License-Identifier: GPL-2.0-only
/* Hands what is written to the parameter "add" to Rust, which cannot declare such a parameter. */
#include <linux/module.h>
#include <linux/string.h>

int tally_add(const char *text, size_t length);

static int tally_set(const char *text, const struct kernel_param *parameter)
{
	int error = tally_add(text, strlen(text));

	/* A tail call would take this function out of the call graph's time. */
	barrier();
	return error;
}

static const struct kernel_param_ops add_operations = { .set = tally_set };
module_param_cb(add, &add_operations, NULL, 0200);
