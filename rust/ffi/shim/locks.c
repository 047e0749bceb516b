// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which sleeping lock a task waits for, and who holds that; see locks.rs.
 *
 * The flags in the locks' words are private to kernel/locking. Locks and owners are read with loads
 * that cannot fault, since a task can exit while it holds a lock.
 */

#include <linux/mutex.h>
#include <linux/pid_namespace.h>
#include <linux/rtmutex.h>
#include <linux/rwbase_rt.h>
#include <linux/rwsem.h>
#include <linux/uaccess.h>
#include <trace/events/lock.h>
#if defined(CONFIG_DETECT_HUNG_TASK_BLOCKER) && __has_include(<linux/hung_task.h>)
#include <linux/hung_task.h>
#endif

#include "shim.h"

#define OWNER_FLAGS 7UL
/* The owner is the waiter that the mutex is being handed to. */
#define MUTEX_PICKUP 4UL
#define RWSEM_WRITER 1UL
#define RWSEM_READERS GENMASK(BITS_PER_LONG - 2, 8)
#define RWSEM_OWNER_IS_READER 1UL

/* Other kernels leave a reader in an rwsem's owner after it has unlocked. */
#if defined(CONFIG_DEBUG_RWSEMS) || defined(BLOCKER_TYPE_RWSEM_READER)
#define READERS_CLEAR_OWNER true
#else
#define READERS_CLEAR_OWNER false
#endif

/* The numbers of rftrace_format::wait::Lock. */
enum { KIND_MUTEX, KIND_RWSEM, KIND_RT_MUTEX, KIND_RWBASE };

/* From the arguments of contention_begin. It is 0 for a spin, and for a lock that has no owner. */
unsigned long rftrace_contended_lock(void *lock, unsigned int flags)
{
	switch (flags) {
	case LCB_F_MUTEX:
		return (unsigned long)lock | KIND_MUTEX;
	case LCB_F_READ:
	case LCB_F_WRITE:
		return (unsigned long)lock | KIND_RWSEM;
	/* A reader of PREEMPT_RT's rwsem goes on to contend for the rt_mutex in it. */
	case LCB_F_RT:
		return (unsigned long)lock | KIND_RT_MUTEX;
	case LCB_F_RT | LCB_F_WRITE:
		return (unsigned long)lock | KIND_RWBASE;
	default:
		return 0;
	}
}

/* The same from what the kernel itself has noted in a blocked task, or 0. */
unsigned long rftrace_blocking_lock(struct task_struct *task)
{
#ifdef BLOCKER_TYPE_RWSEM_READER
	unsigned long blocker = READ_ONCE(task->blocker), type = blocker & BLOCKER_TYPE_MASK;

	if (type == BLOCKER_TYPE_RWSEM_READER || type == BLOCKER_TYPE_RWSEM_WRITER)
		return (blocker & ~BLOCKER_TYPE_MASK) | KIND_RWSEM;
#endif
/* No header shows it: until then, the field was a debugging aid of another type. */
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 17, 0)
	struct mutex *mutex = READ_ONCE(task->blocked_on);

	if (!IS_ERR_OR_NULL(mutex))
		return (unsigned long)mutex | KIND_MUTEX;
#endif
	return 0;
}

/* The word at `address`, or 0. */
static unsigned long peek(const void *address)
{
	unsigned long word;

	return copy_from_kernel_nofault(&word, address, sizeof(word)) ? 0 : word;
}

/* Returns the lock's owner with its flags, or 0, and counts its readers. */
static unsigned long owner_of(void *lock, unsigned int kind, unsigned int *readers)
{
	switch (kind) {
#ifndef CONFIG_PREEMPT_RT
	case KIND_MUTEX: {
		unsigned long owner = peek(&((struct mutex *)lock)->owner);

		return owner & MUTEX_PICKUP ? 0 : owner;
	}
	case KIND_RWSEM: {
		struct rw_semaphore *rwsem = lock;
		unsigned long count = peek(&rwsem->count), owner = peek(&rwsem->owner);

		if (count & RWSEM_WRITER)
			return owner & RWSEM_OWNER_IS_READER ? 0 : owner;
		*readers = (count & RWSEM_READERS) >> __ffs(RWSEM_READERS);
		return READERS_CLEAR_OWNER && *readers && owner & RWSEM_OWNER_IS_READER ? owner : 0;
	}
#endif
	case KIND_RT_MUTEX:
		return peek(&((struct rt_mutex_base *)lock)->owner);
	case KIND_RWBASE: {
		/* The waiting writer has taken the readers' bias away. */
		unsigned int count;

		if (!copy_from_kernel_nofault(&count, &((struct rwbase_rt *)lock)->readers, sizeof(count)) &&
		    count < WRITER_BIAS)
			*readers = count;
		return 0;
	}
	default:
		return 0;
	}
}

/* `task`, if that is a task which has not been reaped. */
static struct task_struct *if_alive(struct task_struct *task)
{
	pid_t pid;

	if (copy_from_kernel_nofault(&pid, &task->pid, sizeof(pid)))
		return NULL;
	guard(rcu)();
	return pid_task(find_pid_ns(pid, &init_pid_ns), PIDTYPE_PID) == task ? task : NULL;
}

/*
 * Returns whether the lock is held. `task` is then its live holder, or one of its `readers`, or NULL.
 * The caller has preemption off, which keeps that task.
 */
bool rftrace_guarded_lock_holder(unsigned long lock, struct task_struct **task,
				 unsigned int *readers)
{
	struct rftrace_guard recursion;
	unsigned long owner;

	rftrace_guard_enter(&recursion, true);
	*readers = 0;
	owner = owner_of((void *)(lock & ~RFTRACE_LOCK_KIND_MASK), lock & RFTRACE_LOCK_KIND_MASK,
			 readers) & ~OWNER_FLAGS;
	*task = owner ? if_alive((struct task_struct *)owner) : NULL;
	rftrace_guard_exit(&recursion);
	return owner || *readers;
}
