// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/workload: writing "COMMAND [NUMBER]" runs the command in the writing task, and reading gives
 * the counters.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "workload.h"

#define COMMAND_ROW(name) { #name, workload_##name },

static const struct {
	const char *name;
	int (*run)(unsigned long argument);
} commands[] = { FOR_EACH_COMMAND(COMMAND_ROW) };

static ssize_t device_write(struct file *file, const char __user *from, size_t size, loff_t *pos)
{
	char line[48] = "", name[16];
	unsigned long argument = 0;

	if (size >= sizeof(line))
		return -EINVAL;
	if (copy_from_user(line, from, size))
		return -EFAULT;
	if (sscanf(line, "%15s %lu", name, &argument) < 1)
		return -EINVAL;

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(name, commands[i].name))
			return commands[i].run(argument) ?: (ssize_t)size;
	return -EINVAL;
}

static ssize_t device_read(struct file *file, char __user *to, size_t size, loff_t *pos)
{
	char text[128];
	int length = scnprintf(text, sizeof(text), "hardirqs %ld\nsoftirqs %ld\nnmis %ld\nparked %d\n",
			       atomic_long_read(&interrupt_counts[HARDIRQ]),
			       atomic_long_read(&interrupt_counts[SOFTIRQ]),
			       atomic_long_read(&interrupt_counts[NMI]), atomic_read(&parked_tasks));

	return simple_read_from_buffer(to, size, pos, text, length);
}

static const struct file_operations device_operations = {
	.owner = THIS_MODULE,
	.read = device_read,
	.write = device_write,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "workload",
	.fops = &device_operations,
	.mode = 0600,
};

static int __init workload_init(void)
{
	int error = interrupts_init();

	if (error)
		return error;
	error = wakeup_init();
	if (error)
		goto no_wakeup;
	shared_init();
	error = misc_register(&device);
	if (!error)
		return 0;

	wakeup_exit();
no_wakeup:
	interrupts_exit();
	return error;
}

static void __exit workload_exit(void)
{
	misc_deregister(&device);
	workload_floor(0);
	workload_truncate(0);
	wakeup_exit();
	interrupts_exit();
}

module_init(workload_init);
module_exit(workload_exit);
MODULE_DESCRIPTION("Exact call trees for testing rftrace");
MODULE_LICENSE("GPL");
