// SPDX-License-Identifier: GPL-2.0-only

/* The macros and inline functions behind tracefs.rs and user.rs. */

#include <linux/security.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/uaccess.h>

#include "shim.h"

/*
 * Never loaded and never going. The VFS takes a reference on a file_operations' owner before it
 * calls ->open, so with this as the owner, its count is the number of opens in flight.
 */
static struct module opening = {
	.state = MODULE_STATE_LIVE,
	.name = "rftrace_open",
	.refcnt = ATOMIC_INIT(1),
};

struct module *rftrace_opening_module(void)
{
	return &opening;
}

/* The kernel's own table that refuses every open, which is what a new inode starts with. */
const struct file_operations *rftrace_unopenable_fops(struct dentry *sibling)
{
	struct inode *inode = new_inode(sibling->d_sb);
	const struct file_operations *fops;

	if (!inode)
		return NULL;
	fops = inode->i_fop;
	iput(inode);
	return fops;
}

void rftrace_set_fops(struct dentry *dentry, const struct file_operations *fops)
{
	WRITE_ONCE(d_inode(dentry)->i_fop, fops);
}

void rftrace_replace_fops(struct file *file, const struct file_operations *fops)
{
	replace_fops(file, fops);
}

int rftrace_tracefs_locked_down(void)
{
	return security_locked_down(LOCKDOWN_TRACEFS);
}

unsigned long rftrace_copy_to_user(void __user *to, const void *from, unsigned long length)
{
	return copy_to_user(to, from, length);
}

unsigned long rftrace_copy_from_user(void *to, const void __user *from, unsigned long length)
{
	return copy_from_user(to, from, length);
}

/* A wait queue that a timer wakes. */
struct rftrace_ticker {
	wait_queue_head_t queue;
	struct timer_list timer;
};

static void ticker_fire(struct timer_list *timer)
{
	wake_up_all(&container_of(timer, struct rftrace_ticker, timer)->queue);
}

struct rftrace_ticker *rftrace_ticker_new(void)
{
	struct rftrace_ticker *ticker = kzalloc(sizeof(*ticker), GFP_KERNEL);

	if (ticker) {
		init_waitqueue_head(&ticker->queue);
		timer_setup(&ticker->timer, ticker_fire, 0);
	}
	return ticker;
}

void rftrace_ticker_free(struct rftrace_ticker *ticker)
{
	timer_shutdown_sync(&ticker->timer);
	kfree(ticker);
}

void rftrace_ticker_arm(struct rftrace_ticker *ticker, unsigned int milliseconds)
{
	timer_reduce(&ticker->timer, jiffies + msecs_to_jiffies(milliseconds));
}

void rftrace_ticker_poll(struct rftrace_ticker *ticker, struct file *file,
			 struct poll_table_struct *table)
{
	poll_wait(file, &ticker->queue, table);
}
