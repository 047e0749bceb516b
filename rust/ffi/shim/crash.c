// SPDX-License-Identifier: GPL-2.0-only

/* The notifier chains and the console behind crash.rs. */

#include <linux/nmi.h>
#include <linux/panic_notifier.h>

#include "shim.h"

void rftrace_crash_register(struct notifier_block *on_die, struct notifier_block *on_panic)
{
	/* ftrace's own priority. These fail only for a block that is registered already. */
	on_die->priority = on_panic->priority = INT_MAX - 1;
	register_die_notifier(on_die);
	atomic_notifier_chain_register(&panic_notifier_list, on_panic);
}

void rftrace_crash_unregister(struct notifier_block *on_die, struct notifier_block *on_panic)
{
	atomic_notifier_chain_unregister(&panic_notifier_list, on_panic);
	unregister_die_notifier(on_die);
}

/* See core/read/text/dump.rs for the form. A slow console must not look like a lock-up. */
void rftrace_print_dump_line(u16 id, u32 number, const u8 *text, int length)
{
	printk(KERN_EMERG "rftrace: %04x.%04u %.*s\n", id, number, length, text);
	touch_nmi_watchdog();
}
