// SPDX-License-Identifier: GPL-2.0-only

/* The inline functions behind tasks.rs and tracepoints.rs. */

#include <linux/pid_namespace.h>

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

bool rftrace_pid_exists(pid_t pid)
{
	guard(rcu)();
	return pid_task(find_pid_ns(pid, &init_pid_ns), PIDTYPE_PID);
}

#ifdef CONFIG_CGROUPS
struct cgroup *rftrace_cgroup_get(const char *path, int *error)
{
	struct cgroup *cgroup = cgroup_get_from_path(path);

	*error = PTR_ERR_OR_ZERO(cgroup);
	return cgroup;
}

void rftrace_cgroup_put(struct cgroup *cgroup)
{
	cgroup_put(cgroup);
}

/* The usual accessor has lockdep checks, which are traceable. */
bool rftrace_current_under_cgroup(struct cgroup *cgroup)
{
	return cgroup_is_descendant(rcu_dereference_raw(current->cgroups)->dfl_cgrp, cgroup);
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

bool rftrace_current_under_cgroup(struct cgroup *cgroup)
{
	return false;
}
#endif

void rftrace_tracepoint_synchronize(void)
{
	tracepoint_synchronize_unregister();
}
