// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finding the entry function of the system call that a task is in. Many of them end in a tail call,
 * and then no return address on the stack lies in them.
 */
#include <linux/sched/task_stack.h>
#include <asm/ibt.h>
#include <asm/text-patching.h>
#include <asm/unistd.h>

#include "../../shim/shim.h"

#undef __SYSCALL
#define __SYSCALL_NORETURN __SYSCALL
#define __SYSCALL_WITH_COMPAT(number, native, compat) __SYSCALL(number, compat)

/* The kernel dispatches with a switch, and has no table of the 32-bit entries. */
#define __SYSCALL(number, name) "__x64_" #name "\0"
static const char names_64[] =
#include <asm/syscalls_64.h>
	;
#undef __SYSCALL

#define __SYSCALL(number, name) "__ia32_" #name "\0"
static const char names_32[] =
#ifdef CONFIG_IA32_EMULATION
#include <asm/syscalls_32.h>
#endif
	"";

static struct abi {
	unsigned long dispatcher, entries[NR_syscalls];
} abis[2];

static void find_abi(struct abi *abi, const char *dispatcher, const char *name)
{
	abi->dispatcher = rftrace_kallsyms_lookup_name(dispatcher);
	for (int number = 0; *name && number < NR_syscalls; name += strlen(name) + 1)
		abi->entries[number++] = rftrace_kallsyms_lookup_name(name);
}

void rftrace_find_syscall_entries(void)
{
	find_abi(&abis[0], "x64_sys_call", names_64);
	find_abi(&abis[1], "ia32_sys_call", names_32);
}

static bool follows_call_of(unsigned long address, unsigned long function)
{
	const struct {
		u8 opcode;
		s32 offset;
	} __packed *call = (const void *)(address - CALL_INSN_SIZE);

	return call->opcode == CALL_INSN_OPCODE && address + call->offset == function;
}

/*
 * The entry, if `address` is where the task's system call returns to, and the next frame's function,
 * whose fentry site is `site`, is no entry. Otherwise 0.
 */
unsigned long rftrace_syscall_entry_without_frame(struct task_struct *task, unsigned long address,
						  unsigned long site)
{
	const struct abi *abi = &abis[!!(task_thread_info(task)->status & TS_COMPAT)];
	unsigned int number = task_pt_regs(task)->orig_ax;

	if (!follows_call_of(address, abi->dispatcher) || number >= NR_syscalls)
		return 0;
	/* execveat() turns its number into that of execve(), so any entry counts. */
	for (int other = 0; other < NR_syscalls; other++)
		if (site - abi->entries[other] <= ENDBR_INSN_SIZE)
			return 0;
	return abi->entries[number];
}
