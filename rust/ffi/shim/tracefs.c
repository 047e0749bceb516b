// SPDX-License-Identifier: GPL-2.0-only
/* The macros, inline functions and statics behind tracefs/ and user.rs. */

#include <linux/mutex.h>
#include <linux/security.h>
#include <linux/timer.h>
#include <linux/uaccess.h>

#include "shim.h"

/*
 * Never loaded and never going. The VFS takes a reference on a file_operations' owner before it
 * calls ->open, so with this as the owner, its count is the number of opens in flight.
 */
struct module rftrace_opening_module = {
	.state = MODULE_STATE_LIVE,
	.name = "rftrace_open",
	.refcnt = ATOMIC_INIT(1),
};

/* Protects the i_private of all our files. */
static DEFINE_MUTEX(open_lock);

void rftrace_lock_opens(void)
{
	mutex_lock(&open_lock);
}

void rftrace_unlock_opens(void)
{
	mutex_unlock(&open_lock);
}

/* The kernel's own table that refuses every open, which is what a new inode starts with. */
static const struct file_operations *unopenable_fops;

bool rftrace_find_unopenable_fops(struct dentry *sibling)
{
	struct inode *inode = new_inode(sibling->d_sb);

	if (!inode)
		return false;
	WRITE_ONCE(unopenable_fops, inode->i_fop);
	iput(inode);
	return true;
}

void rftrace_allow_opens(struct dentry *dentry, void *entry)
{
	lockdep_assert_held(&open_lock);
	d_inode(dentry)->i_private = entry;
}

void rftrace_forbid_opens(struct dentry *dentry)
{
	lockdep_assert_held(&open_lock);
	d_inode(dentry)->i_private = NULL;
	WRITE_ONCE(d_inode(dentry)->i_fop, READ_ONCE(unopenable_fops));
}

void rftrace_replace_fops(struct file *file, const struct file_operations *fops)
{
	replace_fops(file, fops);
}

int rftrace_tracefs_locked_down(void)
{
	return security_locked_down(LOCKDOWN_TRACEFS);
}

/* instances/. tracefs_create_instance_dir() is __init and takes one user, so this does its work. */
static struct {
	struct inode_operations operations;
	const struct inode_operations *original;
	int (*mkdir)(void *data, const char *name);
	int (*rmdir)(void *data, struct dentry *directory);
	void *data;
	/* The calls that have dropped the directory's lock. It changes under that lock. */
	unsigned int calls;
} instances;

/* Making and removing files takes the directory's lock, so these calls run without it. */
static bool begin_unlocked_call(struct inode *parent)
{
	if (!rftrace_try_hold_self())
		return false;
	instances.calls++;
	inode_unlock(parent);
	return true;
}

/* The unload takes the lock too, so it cannot free this code before the VFS has got it back. */
static void end_unlocked_call(struct inode *parent)
{
	inode_lock_nested(parent, I_MUTEX_PARENT);
	instances.calls--;
	module_put(THIS_MODULE);
}

/* An error number on older kernels, and on newer ones NULL or an error pointer. */
typedef typeof(instances.operations.mkdir(NULL, NULL, NULL, 0)) mkdir_result;

static mkdir_result instance_mkdir(struct mnt_idmap *idmap, struct inode *parent,
				   struct dentry *dentry, umode_t mode)
{
	struct name_snapshot name;
	long error = -ENODEV;

	take_dentry_name_snapshot(&name, dentry);
	if (begin_unlocked_call(parent)) {
		error = instances.mkdir(instances.data, name.name.name);
		end_unlocked_call(parent);
	}
	release_dentry_name_snapshot(&name);
	return (mkdir_result)error;
}

static int instance_rmdir(struct inode *parent, struct dentry *dentry)
{
	struct inode *inode = d_inode(dentry);
	int error;

	if (!begin_unlocked_call(parent))
		return -ENODEV;
	inode_unlock(inode);
	error = instances.rmdir(instances.data, dentry);
	end_unlocked_call(parent);
	inode_lock(inode);
	return error;
}

void rftrace_attach_instances(struct dentry *directory, int (*mkdir)(void *, const char *),
			      int (*rmdir)(void *, struct dentry *), void *data)
{
	struct inode *inode = d_inode(directory);

	instances.original = inode->i_op;
	instances.operations = *inode->i_op;
	instances.operations.mkdir = instance_mkdir;
	instances.operations.rmdir = instance_rmdir;
	instances.mkdir = mkdir;
	instances.rmdir = rmdir;
	instances.data = data;
	inode_lock(inode);
	smp_store_release(&inode->i_op, &instances.operations);
	inode_unlock(inode);
}

void rftrace_detach_instances(struct dentry *directory)
{
	struct inode *inode = d_inode(directory);

	inode_lock(inode);
	WRITE_ONCE(inode->i_op, instances.original);
	/* These hold the module, so only a forced unload finds any. */
	while (instances.calls) {
		inode_unlock(inode);
		msleep(1);
		inode_lock(inode);
	}
	inode_unlock(inode);
}

/* A callback cannot wake the callers of poll(), so a timer does. */
static DECLARE_WAIT_QUEUE_HEAD(pollers);

static void wake_pollers(struct timer_list *timer)
{
	wake_up_all(&pollers);
}

static DEFINE_TIMER(poll_timer, wake_pollers);

void rftrace_poll_wait(struct file *file, struct poll_table_struct *table)
{
	poll_wait(file, &pollers, table);
}

void rftrace_wake_pollers_in(unsigned int milliseconds)
{
	timer_reduce(&poll_timer, jiffies + msecs_to_jiffies(milliseconds));
}

void rftrace_stop_waking_pollers(void)
{
	timer_shutdown_sync(&poll_timer);
}

unsigned long rftrace_copy_to_user(void __user *to, const void *from, unsigned long length)
{
	return copy_to_user(to, from, length);
}

unsigned long rftrace_copy_from_user(void *to, const void __user *from, unsigned long length)
{
	return copy_from_user(to, from, length);
}
