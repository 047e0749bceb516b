// SPDX-License-Identifier: GPL-2.0-only
/* Makes the kernel warn, to prove that the launcher notices. */

#include <linux/module.h>

static int __init warn_on_load(void)
{
	WARN(1, "a deliberate warning\n");
	return 0;
}
module_init(warn_on_load);

MODULE_DESCRIPTION("Warns when loaded");
MODULE_LICENSE("GPL");
