// SPDX-License-Identifier: GPL-2.0
/*
 * Stack traces that interrupts take of one task, wherever they find it. debugfs's workload_stacks has
 * those of the latest command, one a line: the kind of interrupt, and the frames from the innermost.
 */
#include <linux/debugfs.h>
#include <linux/kdebug.h>
#include <linux/mutex.h>
#include <linux/sched/task_stack.h>
#include <linux/seq_file.h>
#include <linux/sizes.h>
#include <linux/stacktrace.h>
#include <linux/vmalloc.h>
#include <asm/debugreg.h>

#include "../workload.h"

#define MAX_SAMPLES 4096

static struct sample {
	bool is_nmi;
	unsigned long ip;
	unsigned int length;
	/* The handler's own come first. */
	unsigned long frames[64];
} *samples;
static atomic_t sample_count;
static struct task_struct *sampled_task;
static DEFINE_MUTEX(samples_lock);

void sample_stack(struct pt_regs *regs)
{
	struct sample *sample;
	unsigned int number;

	if (READ_ONCE(sampled_task) != current || !object_is_on_stack((void *)regs->sp))
		return;
	number = atomic_fetch_add_unless(&sample_count, 1, MAX_SAMPLES);
	if (number == MAX_SAMPLES)
		return;
	sample = &samples[number];
	sample->is_nmi = in_nmi();
	sample->ip = regs->ip;
	sample->length = stack_trace_save(sample->frames, ARRAY_SIZE(sample->frames), 0);
}

static int stacks_show(struct seq_file *file, void *unused)
{
	guard(mutex)(&samples_lock);

	for (int number = 0; number < atomic_read(&sample_count); number++) {
		const struct sample *sample = &samples[number];
		unsigned int frame = sample->length;

		/* From the outside, since the handler may call the function that it has interrupted. */
		while (frame && sample->frames[frame - 1] != sample->ip)
			frame--;
		seq_printf(file, "%s;%pS", sample->is_nmi ? "nmi" : "hardirq", (void *)sample->ip);
		for (; frame && frame < sample->length; frame++)
			seq_printf(file, ";%pS", (void *)sample->frames[frame]);
		seq_putc(file, '\n');
	}
	return 0;
}

static int stacks_open(struct inode *inode, struct file *file)
{
	/* With room for all at once, no name is looked up twice. */
	return single_open_size(file, stacks_show, NULL, (atomic_read(&sample_count) + 1) * SZ_1K);
}

static const struct file_operations stacks_operations = {
	.owner = THIS_MODULE,
	.open = stacks_open,
	.read = seq_read,
	.release = single_release,
};

static __always_inline int sample_during(int (*command)(unsigned long), unsigned long argument)
{
	int error;

	guard(mutex)(&samples_lock);
	atomic_set(&sample_count, 0);
	WRITE_ONCE(sampled_task, current);
	error = command(argument);
	WRITE_ONCE(sampled_task, NULL);
	return error;
}

int workload_sampled_calls(unsigned long count)
{
	return sample_during(workload_tree, count);
}

/*
 * An emulator takes interrupts only between its blocks of instructions. A debug trap can come after
 * any one, and the kernel handles it as an NMI.
 */
static unsigned int steps_left;

static int on_debug_trap(struct notifier_block *block, unsigned long event, void *data)
{
	struct die_args *trap = data;

	if (event != DIE_DEBUG || READ_ONCE(sampled_task) != current)
		return NOTIFY_DONE;
	if (steps_left && --steps_left)
		return NOTIFY_STOP;
	trap->regs->flags &= ~X86_EFLAGS_TF;
	sample_stack(trap->regs);
	wl_nmi();
	return NOTIFY_STOP;
}

static struct notifier_block trap_notifier = { .notifier_call = on_debug_trap };

static exact void wl_stepped(void)
{
	asm volatile("pushfq; orq %0, (%%rsp); popfq" : : "i"(X86_EFLAGS_TF) : "memory", "cc");
	wl_leaf();
	asm volatile("pushfq; andq %0, (%%rsp); popfq" : : "i"(~X86_EFLAGS_TF) : "memory", "cc");
}

/* Ends with the first round that has too few instructions to be interrupted. */
static exact int interrupt_each_step(unsigned long unused)
{
	for (unsigned int steps = 1; steps <= MAX_SAMPLES; steps++) {
		scoped_guard(irq) {
			WRITE_ONCE(steps_left, steps);
			/*
			 * Where wl_leaf's frame goes on the return stack, this leaves one that claims
			 * wl_stepped's return address. No unwinder may see a part of it again.
			 */
			wl_tail();
			wl_stepped();
		}
		if (READ_ONCE(steps_left))
			return 0;
		cond_resched();
	}
	return -E2BIG;
}

int workload_steps(unsigned long unused)
{
	return sample_during(interrupt_each_step, 0);
}

static struct dentry *stacks_file;

int stacks_init(void)
{
	samples = vcalloc(MAX_SAMPLES, sizeof(*samples));
	if (!samples)
		return -ENOMEM;
	stacks_file = debugfs_create_file("workload_stacks", 0400, NULL, NULL, &stacks_operations);
	return register_die_notifier(&trap_notifier);
}

void stacks_exit(void)
{
	unregister_die_notifier(&trap_notifier);
	debugfs_remove(stacks_file);
	vfree(samples);
}
