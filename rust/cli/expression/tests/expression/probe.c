// SPDX-License-Identifier: MIT OR Apache-2.0
/* Prints its data, the arguments of probe(), and what C makes of each line of expressions.h. */
#include <stdio.h>

typedef unsigned short u16;
enum mode { OFF = -1, ON = 1, BOOST = 7 };

struct node {
	signed char tiny;
	u16 port;
	int count;
	unsigned int flags;
	long offset;
	unsigned long size;
	unsigned int low : 3, middle : 20;
	int delta : 5;
	_Bool is_on;
	enum mode mode;
	short list[4];
	union {
		struct { unsigned char first, second; };
		u16 both;
	};
	struct { int x, y; } corner;
	char name[8];
	const char *label;
	struct node *next;
	void *data;
};

/* All that the expressions can reach. */
static struct {
	struct node head, tail;
	char text[256];
} world = {
	{ -5, 65535, -100000, 0x80000001, -(1l << 40), ~0ul - 3, 5, 0xfedcb, -9, 1, OFF, { 1, -2, 3, -4 },
	  { { 200, 7 } }, { 8, -9 }, "head", world.text, &world.tail, &world.tail },
	{ 100, 80, 7, 12, 1l << 33, 4096, 0, 1, 15, 0, BOOST, { 9 }, { { 1, 2 } }, { 3, 4 }, "tail" },
	"/etc/hosts",
};

void probe(struct node *node, int a, unsigned char b, long c, unsigned int d)
{
#define E(...) printf("%llu\n", (unsigned long long)(__VA_ARGS__));
#include "expressions.h"
}

int main(void)
{
	printf("%lu\n", (unsigned long)&world);
	for (size_t i = 0; i < sizeof(world); i++)
		printf("%d ", ((unsigned char *)&world)[i]);
	puts("");
	probe(&world.head, -7, 250, 1l << 35, 0xfffffff0);
}
