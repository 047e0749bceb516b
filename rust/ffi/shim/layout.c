// SPDX-License-Identifier: GPL-2.0-only

/* Each C struct that Rust makes or looks into, and each field that it touches. See layout.h. */

#include "shim.h"
#include "layout.h"

#include <linux/interrupt.h>

static void __used tasks(void)
{
	STRUCT(task_struct);
	FIELD(task_struct, comm);
	FIELD(task_struct, curr_ret_depth);
	FIELD(task_struct, curr_ret_stack);
	FIELD(task_struct, migration_disabled);
	FIELD(task_struct, on_cpu);
	FIELD(task_struct, pid);
	FIELD(task_struct, prio);
	FIELD(task_struct, ret_stack);
	FIELD(task_struct, se.nr_migrations);
	FIELD(task_struct, tgid);
	FIELD(task_struct, thread_info.cpu);
	FIELD(task_struct, thread_info.flags);
	FIELD(task_struct, trace_overrun.counter);
	FIELD(task_struct, trace_recursion);
	FIELD(task_struct, tracing_graph_pause.counter);

	STRUCT(rftrace_guard);
	STRUCT(hlist_node);
}

static void __used hooks(void)
{
	STRUCT(ftrace_ops);
	FIELD(ftrace_ops, flags);
	FIELD(ftrace_ops, func);
	FIELD(ftrace_ops, trampoline);

	STRUCT(fgraph_ops);
	FIELD(fgraph_ops, entryfunc);
	FIELD(fgraph_ops, idx);
	FIELD(fgraph_ops, ops);
	FIELD(fgraph_ops, retfunc);

	STRUCT(ftrace_graph_ent);
	FIELD(ftrace_graph_ent, depth);
	FIELD(ftrace_graph_ent, func);

	STRUCT(ftrace_graph_ret);
	FIELD(ftrace_graph_ret, depth);
	FIELD(ftrace_graph_ret, func);

	STRUCT(rftrace_findings);
	FIELD(rftrace_findings, has_arguments);
	FIELD(rftrace_findings, value_words);
	FIELD(rftrace_findings, was_reported);

	STRUCT(rftrace_stand_in);
	FIELD(rftrace_stand_in, fast_hook);
	FIELD(rftrace_stand_in, fast_index);
	FIELD(rftrace_stand_in, has_foreign_frames);
	FIELD(rftrace_stand_in, hook);
	FIELD(rftrace_stand_in, slot);
	FIELD(rftrace_stand_in, task_var);
	FIELD(rftrace_stand_in, trampoline_state);
	FIELD(rftrace_stand_in, value);

	STRUCT(tracepoint);
	FIELD(tracepoint, name);

	STRUCT(irqaction);
	FIELD(irqaction, name);
}

static void __used symbols(void)
{
	STRUCT(kprobe);
	FIELD(kprobe, addr);
	FIELD(kprobe, flags);
	FIELD(kprobe, post_handler);
	FIELD(kprobe, pre_handler);
	FIELD(kprobe, symbol_name);

	STRUCT(module);
	FIELD(module, core_kallsyms);
	FIELD(module, kallsyms);
	FIELD(module, mem);
	FIELD(module, name);

	STRUCT(module_memory);
	FIELD(module_memory, base);
	FIELD(module_memory, size);

	STRUCT(mod_kallsyms);
	FIELD(mod_kallsyms, num_symtab);
	FIELD(mod_kallsyms, strtab);
	FIELD(mod_kallsyms, symtab);

	STRUCT(elf64_sym);
	FIELD(elf64_sym, st_name);
	FIELD(elf64_sym, st_value);

	STRUCT(notifier_block);
	FIELD(notifier_block, notifier_call);
}

static void __used files(void)
{
	STRUCT(file);
	FIELD(file, f_flags);
	FIELD(file, f_mode);
	FIELD(file, private_data);

	STRUCT(inode);
	FIELD(inode, i_private);

	STRUCT(file_operations);
	FIELD(file_operations, llseek);
	FIELD(file_operations, open);
	FIELD(file_operations, owner);
	FIELD(file_operations, poll);
	FIELD(file_operations, read);
	FIELD(file_operations, release);
	FIELD(file_operations, write);
}

/* Every RFTRACE_ constant that bindgen found. Some are offsets. */
static void __used constants(void)
{
#include <constants_generated.h>
}
