/* SPDX-License-Identifier: GPL-2.0-only */
/* Where a graph callback finds a call's arguments and its return value. */
#ifndef RFTRACE_GRAPH_REGISTERS_H
#define RFTRACE_GRAPH_REGISTERS_H

#include <linux/ftrace.h>

/* Late 6.12 has CONFIG_HAVE_FUNCTION_GRAPH_FREGS, and still passes none to callbacks. */
#define GRAPH_PASSES_REGISTERS \
	(!__same_type(trace_func_graph_ret_t, void (*)(struct ftrace_graph_ret *, struct fgraph_ops *)))
static const bool RFTRACE_GRAPH_PASSES_REGISTERS = GRAPH_PASSES_REGISTERS;
/* fgraph took over ftrace's recursion lock when it began to pass them. Until then only x86 took it. */
static const bool RFTRACE_ENTRIES_ARE_GUARDED = GRAPH_PASSES_REGISTERS || IS_ENABLED(CONFIG_X86_64);

/* Where a return callback is passed the value, if it is: in its event, or else in its registers. */
static const bool RFTRACE_VALUE_IS_IN_EVENT = IS_ENABLED(CONFIG_FUNCTION_GRAPH_RETVAL);
#ifdef CONFIG_FUNCTION_GRAPH_RETVAL
static const size_t RFTRACE_VALUE_OFFSET = offsetof(struct ftrace_graph_ret, retval);
#elif defined(CONFIG_ARM64)
static const size_t RFTRACE_VALUE_OFFSET = 0; /* x0 comes first. */
#else
static const size_t RFTRACE_VALUE_OFFSET = offsetof(struct pt_regs, ax);
#endif

/* Takes a site through ftrace_regs_caller, where there is one. */
static const unsigned int RFTRACE_OPS_SAVE_REGS =
	IS_ENABLED(CONFIG_DYNAMIC_FTRACE_WITH_REGS) ? FTRACE_OPS_FL_SAVE_REGS : 0;

/* unexported.c */
unsigned long rftrace_top_return_address(void);

/* graph_registers.c */
struct ftrace_regs *rftrace_find_entry_registers(void);

/* test_calls.c */
/* What held for every test call so far. */
struct rftrace_findings {
	/* Bit N: the Nth aligned word from the return event had the result. */
	u64 value_words;
	bool has_arguments;
	/* Both its entry and its return came to the callbacks. */
	bool was_reported;
};

unsigned long rftrace_test_call_site(void);
void rftrace_set_test_callbacks(struct fgraph_ops *gops);
void rftrace_make_test_calls(struct rftrace_findings *findings);

#endif
