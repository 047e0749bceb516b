// SPDX-License-Identifier: GPL-2.0
/* Calls whose arguments point to known things. The functions do nothing with them. */
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/sched.h>

#include "workload.h"

enum colour { RED, GREEN, BLUE };

struct item {
	const char *name;
	int size;
	unsigned int is_ready : 1;
	enum colour colour;
	const struct item *next;
};

/* Passed in two registers, and in memory. */
struct point { int x; long y; };
struct box { long width, height, depth; };

static exact void wl_objects(struct file *file, struct dentry *dentry, struct task_struct *task,
			     const char *name, void (*callback)(void))
{
	/* clang passes no argument that is unused. */
	barrier_data(file);
}

int workload_objects(unsigned long descriptor)
{
	struct file *file = fget_raw(descriptor);

	if (!file)
		return -EBADF;
	wl_objects(file, file->f_path.dentry, current, "a name", wl_leaf);
	fput(file);
	return 0;
}

/* The last are on the stack, on arm64 too. */
static exact void wl_by_value(struct point point, struct box box, int a, int b, int c, int d, int e, short f,
			      long g)
{
}

int workload_by_value(unsigned long unused)
{
	wl_by_value((struct point){ -1, 2 }, (struct box){ 3, 4, 5 }, 6, 7, 8, 9, 10, -11, 12);
	return 0;
}

static exact int wl_item(const struct item *item)
{
	barrier_data(item);
	wl_leaf();
	return -ENOSPC;
}

/* Three items, of which the last has no next. */
int workload_items(unsigned long rounds)
{
	static const struct item items[] = {
		{ "first", 1, true, RED, &items[1] },
		{ "second", 5000, false, GREEN, &items[2] },
		{ "third", -3, true, BLUE, NULL },
	};

	while (rounds--)
		for (size_t i = 0; i < ARRAY_SIZE(items); i++)
			wl_item(&items[i]);
	return 0;
}

static exact void wl_pointer(const char *text)
{
	barrier_data(text);
}

int workload_pointer(unsigned long address)
{
	wl_pointer((const char *)address);
	return 0;
}
