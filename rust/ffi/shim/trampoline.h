/* SPDX-License-Identifier: GPL-2.0-only */
/* What the trampolines and their Rust share with C; see hooks/trampoline.rs. */
#ifndef RFTRACE_TRAMPOLINE_H
#define RFTRACE_TRAMPOLINE_H

#include <linux/ftrace.h>
#include <linux/version.h>

#define RFTRACE_TRAMPOLINE_FUNCTION 0
#define RFTRACE_TRAMPOLINE_GRAPH 1

/* What one trampoline has on each CPU. The tasks are the keys of the latest two that were judged. */
struct rftrace_trampoline_cpu {
	const void *state;
	u64 selected_task, rejected_task;
};

DECLARE_PER_CPU(struct rftrace_trampoline_cpu [2], rftrace_trampoline_cpus);

/* What it takes to push a frame. It changes only while the graph trampoline has no hook. */
struct rftrace_fgraph {
	unsigned long return_to_handler;
	/* The word above a frame that our user wants. */
	unsigned long frame_word;
	/* Where our user's variable lies in a return stack. */
	unsigned long var_offset;
	/* The count of the static key kill_ftrace_graph. */
	const int *is_dead;
};

extern struct rftrace_fgraph rftrace_fgraph;

/* No test can see the order of fgraph's stores or a new duty, so its source must have been read. */
static const bool RFTRACE_FGRAPH_WAS_READ =
	LINUX_VERSION_CODE >> 8 == KERNEL_VERSION(6, 12, 0) >> 8 ||
	LINUX_VERSION_CODE >> 8 == KERNEL_VERSION(7, 3, 0) >> 8;

/* A frame's length and its fields, in words. */
static const size_t RFTRACE_FRAME_WORDS = sizeof(struct ftrace_ret_stack) / sizeof(long);
static const size_t RFTRACE_FRAME_RET = offsetof(struct ftrace_ret_stack, ret) / sizeof(long);
static const size_t RFTRACE_FRAME_FUNC = offsetof(struct ftrace_ret_stack, func) / sizeof(long);
static const size_t RFTRACE_FRAME_RETP = offsetof(struct ftrace_ret_stack, retp) / sizeof(long);

/* In a task's trace_recursion: a second context, or a recursion guard, holds ftrace's lock. */
static const unsigned long RFTRACE_RECURSION_TRANSITION = BIT(TRACE_FTRACE_START + TRACE_CTX_TRANSITION);

/* unexported.c */

void rftrace_ftrace_graph_func(unsigned long site, struct ftrace_regs *fregs);
bool rftrace_ftrace_ops_test(struct ftrace_ops *ops, unsigned long site);

/* trampoline.c */

unsigned long rftrace_trampoline_address(unsigned int kind);
void rftrace_set_trampoline_state(unsigned int kind, const void *state);
void rftrace_cache_task(unsigned int kind, u64 key, bool is_selected);
bool rftrace_find_fgraph_data(void);
int rftrace_fgraph_user_count(void);
bool rftrace_fgraph_has_site(unsigned long site);
void rftrace_add_overruns(int count);
bool rftrace_holds_recursion_lock_twice(void);
unsigned long *rftrace_return_address_place(struct ftrace_regs *fregs);
void rftrace_set_refusing_entry(struct fgraph_ops *gops);
void rftrace_push_by_fgraph(unsigned long site, unsigned long *return_address);

#endif
