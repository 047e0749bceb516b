// SPDX-License-Identifier: GPL-2.0-only

/* The module's parameters. They are here because module! has no strings. */

#include "shim.h"

#define PARAMETER(name, description)						\
	char *rftrace_parameter_##name;						\
	module_param_named(name, rftrace_parameter_##name, charp, 0444);	\
	MODULE_PARM_DESC(name, description)

PARAMETER(tracer, "The tracer to start with (default: function_graph; nop loads it idle)");
PARAMETER(filter, "Names or globs of the functions to trace, with commas between (default: all)");
PARAMETER(hook, "auto, or ftrace to be called through ftrace's trampoline and never rftrace's own (default: auto)");
PARAMETER(buffer_size_kb, "The size of each CPU's buffer (default: 1408)");

/* Half of the kernel's usual log buffer, so that a dump does not push the oops out. */
unsigned short rftrace_parameter_dump_kb = 64;
module_param_named(dump_kb, rftrace_parameter_dump_kb, ushort, 0644);
MODULE_PARM_DESC(dump_kb, "How much text ftrace_dump_on_oops prints for an instance (default: 64)");

/* The version in Cargo.toml. 'rftrace doctor' compares it with the command's. */
MODULE_VERSION("0.1.0");
