// SPDX-License-Identifier: GPL-2.0-only
/*
 * The reads of fetch programs. A fault runs traceable code, so each read of memory needs the recursion guard.
 */

#include <linux/compat.h>
#include <linux/sched/task_stack.h>
#include <linux/security.h>
#include <linux/uaccess.h>
#include <asm/syscall.h>

#include "shim.h"

static_assert(sizeof_field(struct inode, i_ino) == 8 && sizeof_field(struct super_block, s_magic) == 8);
static_assert(sizeof_field(struct qstr, len) == 4 && sizeof_field(struct fdtable, max_fds) == 4);

u64 rftrace_argument(struct ftrace_regs *fregs, unsigned int index)
{
	return index < RFTRACE_ARGUMENT_REGISTERS ? ftrace_regs_get_argument(fregs, index) : 0;
}

/* On x86-64 the return address lies below them. */
u64 rftrace_stack_arguments(struct ftrace_regs *fregs)
{
	return ftrace_regs_get_stack_pointer(fregs) + (IS_ENABLED(CONFIG_X86_64) ? sizeof(long) : 0);
}

u64 rftrace_syscall_argument(unsigned int index)
{
	unsigned long arguments[6];

	if (index >= ARRAY_SIZE(arguments))
		return 0;
	syscall_get_arguments(current, task_pt_regs(current), arguments);
#ifdef CONFIG_X86_64
	/* Unlike in_compat_syscall(), this leaves out x32, whose registers are whole. */
	return in_ia32_syscall() ? (u32)arguments[index] : arguments[index];
#else
	return in_compat_syscall() ? (u32)arguments[index] : arguments[index];
#endif
}

/* A callback at a context switch also works on the next task's calls. */
u64 rftrace_exec_id(void)
{
	return (u64)current->pid << 32 | (u32)current->self_exec_id;
}

unsigned int rftrace_this_cpu_number(void)
{
	return raw_smp_processor_id();
}

/* On arm64 the top byte can be a tag. */
bool rftrace_is_kernel_address(u64 address)
{
	return address & BIT_ULL(IS_ENABLED(CONFIG_ARM64) ? 55 : 63);
}

/* Whether a load there can do no worse than take a page fault. */
static bool is_loadable(u64 address)
{
#ifdef CONFIG_X86_64
	/* The kernel warns of a non-canonical address, and takes the vsyscall page for user memory. */
	return address >= PAGE_OFFSET && address < VSYSCALL_ADDR;
#else
	return rftrace_is_kernel_address(address) && !IS_ERR_VALUE(address);
#endif
}

/*
 * The loads of copy_from_kernel_nofault(). That function is traced itself, and turning its calls
 * away would cost a path several times as much as reading it.
 */
bool rftrace_read_kernel(u8 *to, u64 address, size_t size)
{
	if (!is_loadable(address) || !is_loadable(address + size))
		return false;
	pagefault_disable();
	while (size) {
		size_t step = 1;

		if (size >= 8 && IS_ALIGNED(address, 8)) {
			u64 word;

			__get_kernel_nofault(&word, address, u64, fault);
			__builtin_memcpy(to, &word, step = 8);
		} else if (size >= 4 && IS_ALIGNED(address, 4)) {
			u32 half;

			__get_kernel_nofault(&half, address, u32, fault);
			__builtin_memcpy(to, &half, step = 4);
		} else {
			__get_kernel_nofault(to, address, u8, fault);
		}
		to += step;
		address += step;
		size -= step;
	}
	pagefault_enable();
	return true;
fault:
	pagefault_enable();
	return false;
}

/* A kernel thread runs on whatever user memory was there before it. */
bool rftrace_read_user(u8 *to, u64 address, size_t size)
{
	return current->mm && address >= PAGE_SIZE &&
	       !copy_from_user_nofault(to, u64_to_user_ptr(address), size);
}

/* Programs read what kprobe events can, and need the same permission. */
int rftrace_fetch_locked_down(void)
{
	return security_locked_down(LOCKDOWN_KPROBES);
}
