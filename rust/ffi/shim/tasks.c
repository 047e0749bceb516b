// SPDX-License-Identifier: GPL-2.0-only

/* The inline functions behind tasks.rs and tracepoints.rs. */

#include <linux/magic.h>
#include <linux/namei.h>
#include <linux/pid_namespace.h>
#include <linux/sched/signal.h>

#include "shim.h"

bool rftrace_in_initial_pid_namespace(void)
{
	return task_active_pid_ns(current) == &init_pid_ns;
}

/* These two return 0 for a task that the caller's namespace does not have. */
pid_t rftrace_pid_from_namespace(pid_t pid)
{
	guard(rcu)();
	return pid_nr(find_vpid(pid));
}

pid_t rftrace_pid_to_namespace(pid_t pid)
{
	guard(rcu)();
	return pid_vnr(find_pid_ns(pid, &init_pid_ns));
}

/* The kernel does not export nr_threads. */
size_t rftrace_thread_count(void)
{
	struct task_struct *process;
	size_t count = 0;

	guard(rcu)();
	for_each_process(process)
		count += get_nr_threads(process);
	return count;
}

static void clear_task_var(struct task_struct *task, size_t offset)
{
	void *return_stack = task ? READ_ONCE(task->ret_stack) : NULL;

	if (return_stack)
		WRITE_ONCE(*(unsigned long *)(return_stack + offset), 0);
}

/* A return stack is freed with its task, and so only after an RCU section that has seen the task. */
void rftrace_clear_task_vars(size_t offset)
{
	struct task_struct *process, *thread;
	int cpu;

	for_each_possible_cpu(cpu)
		clear_task_var(rftrace_idle_task(cpu), offset);
	guard(rcu)();
	for_each_process_thread(process, thread)
		clear_task_var(thread, offset);
}

bool rftrace_pid_exists(pid_t pid)
{
	guard(rcu)();
	return pid_task(find_pid_ns(pid, &init_pid_ns), PIDTYPE_PID);
}

void *rftrace_pid_namespace_get(void)
{
	return get_pid_ns(task_active_pid_ns(current));
}

void rftrace_pid_namespace_put(void *namespace)
{
	put_pid_ns(namespace);
}

/* pid_nr_ns() is traceable. A task that has been reaped has no `pid`. */
static u32 number_in(const struct pid *pid, const struct pid_namespace *namespace)
{
	if (!pid || pid->level < namespace->level || pid->numbers[namespace->level].ns != namespace)
		return 0;
	return pid->numbers[namespace->level].nr;
}

/* The thread's id, with the process's in the upper half. */
u64 rftrace_task_ids_in(struct task_struct *task, void *namespace)
{
	u64 process = number_in(READ_ONCE(task->signal->pids[PIDTYPE_TGID]), namespace);

	return process << 32 | number_in(READ_ONCE(task->thread_pid), namespace);
}

/* The state as sched_switch would give it, for a task that task_call_func() has locked. */
unsigned int rftrace_locked_task_state(struct task_struct *task)
{
	unsigned int state = READ_ONCE(task->__state);

	if (task->exit_state || state & TASK_NEW)
		return TASK_DEAD;
	/* A blocked task can stay on its run queue until its lag has decayed. */
	return task->on_rq && !task->se.sched_delayed ? TASK_RUNNING : state;
}

/*
 * Calls `function` for the task with the lowest pid from `first` on, and returns the pid after that
 * one, or 0. The recursion guard keeps these calls out of all traces.
 */
pid_t rftrace_call_on_next_task(pid_t first, int (*function)(struct task_struct *, void *),
				void *data)
{
	struct rftrace_guard recursion;
	struct task_struct *task;
	struct pid *pid;
	pid_t next;

	if (need_resched())
		cond_resched();

	rftrace_guard_enter(&recursion, true);
	rcu_read_lock();
	pid = find_ge_pid(first, &init_pid_ns);
	next = pid ? pid_nr(pid) + 1 : 0;
	task = pid_task(pid, PIDTYPE_PID);
	if (task)
		rftrace_task_call_func(task, function, data);
	rcu_read_unlock();
	rftrace_guard_exit(&recursion);
	return next;
}

#ifdef CONFIG_CGROUPS
/* A path into a mount of the hierarchy, or else one from the root of the hierarchy itself. */
struct cgroup *rftrace_cgroup_get(const char *path, int *error)
{
	struct cgroup *cgroup = NULL;
	struct path found;
	int lookup_error = kern_path(path, LOOKUP_FOLLOW, &found);

	if (!lookup_error) {
		/* A cgroup's id is the inode number of its directory. */
		if (found.dentry->d_sb->s_magic == CGROUP2_SUPER_MAGIC)
			cgroup = cgroup_get_from_id(d_inode(found.dentry)->i_ino);
		path_put(&found);
	}
	if (!cgroup)
		cgroup = lookup_error == -ENOMEM ? ERR_PTR(-ENOMEM) : cgroup_get_from_path(path);
	*error = PTR_ERR_OR_ZERO(cgroup);
	return cgroup;
}

void rftrace_cgroup_put(struct cgroup *cgroup)
{
	cgroup_put(cgroup);
}

/* The usual accessor has lockdep checks, which are traceable. */
bool rftrace_task_under_cgroup(struct task_struct *task, struct cgroup *cgroup)
{
	return cgroup_is_descendant(rcu_dereference_raw(task->cgroups)->dfl_cgrp, cgroup);
}
#else
struct cgroup *rftrace_cgroup_get(const char *path, int *error)
{
	*error = -ENOENT;
	return NULL;
}

void rftrace_cgroup_put(struct cgroup *cgroup)
{
}

bool rftrace_task_under_cgroup(struct task_struct *task, struct cgroup *cgroup)
{
	return false;
}
#endif

unsigned int rftrace_task_state_index(struct task_struct *task, unsigned int state)
{
	return __task_state_index(state, task->exit_state);
}

void rftrace_tracepoint_synchronize(void)
{
	tracepoint_synchronize_unregister();
}
