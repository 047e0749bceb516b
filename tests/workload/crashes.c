// SPDX-License-Identifier: GPL-2.0
/* A warning, an oops and panics, each a few known calls deep. They are for guests that may die. */
#include <linux/ftrace.h>
#include <linux/module.h>
#include <linux/sched.h>

#include "workload.h"

struct session {
	unsigned long id, key;
};

static struct session only_session = { .id = 1, .key = 42 };

/* It has no session but the first. */
static exact struct session *wl_find_session(unsigned long id)
{
	struct session *session = id == only_session.id ? &only_session : NULL;

	OPTIMIZER_HIDE_VAR(session);
	return session;
}

static exact unsigned long wl_sign(struct session *session)
{
	return READ_ONCE(session->key);
}

static exact void wl_reply(struct session *session)
{
	wl_sign(session);
}

static exact void wl_request(unsigned long id)
{
	wl_reply(wl_find_session(id));
}

static exact void wl_serve(unsigned long good_requests)
{
	while (good_requests--)
		wl_request(1);
	wl_request(2);
}

/* So many requests succeed first. */
int workload_oops(unsigned long good_requests)
{
	wl_serve(good_requests);
	return 0;
}

static exact void wl_complain(void)
{
	WARN(1, "the workload's warning\n");
}

/* One leaf comes before the warning, and two after it. */
int workload_warn(unsigned long unused)
{
	wl_leaf();
	wl_complain();
	wl_leaf();
	wl_leaf();
	return 0;
}

static bool is_doomed;

static exact void wl_give_up(void)
{
	if (READ_ONCE(is_doomed))
		panic("the workload gives up%s", in_nmi() ? " in an NMI" : "");
}

void panic_if_doomed(void)
{
	if (READ_ONCE(is_doomed))
		wl_give_up();
}

int workload_panic(unsigned long is_in_nmi)
{
	WRITE_ONCE(is_doomed, true);
	if (is_in_nmi)
		return workload_interrupt(NMI);
	wl_give_up();
	return 0;
}

static struct task_struct *ambushed;

static notrace void on_grace_period(unsigned long site, unsigned long caller, struct ftrace_ops *ops,
				    struct ftrace_regs *registers)
{
	if (cmpxchg(&ambushed, current, NULL) == current)
		workload_panic(true);
}

/* Panics in an NMI when this task next waits for RCU, as rftrace does under its locks. */
int workload_ambush(unsigned long unused)
{
	static struct ftrace_ops ops = { .func = on_grace_period };
	static char names[] = "synchronize_rcu*";
	int error = ftrace_set_filter(&ops, names, strlen(names), true) ?: register_ftrace_function(&ops);

	if (error)
		return error;
	__module_get(THIS_MODULE);
	WRITE_ONCE(ambushed, current);
	return 0;
}
