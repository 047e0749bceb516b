// SPDX-License-Identifier: GPL-2.0
/* Calls that use each way of passing arguments and results, and check that all of them arrive. */
#include <linux/errno.h>
#include <linux/stdarg.h>

#include "workload.h"

/* Deeper than fgraph's return stack. */
#define BURIED_DEPTH 200

/* Returned in two registers, and through a hidden pointer. */
struct pair { u64 low, high; };
struct quad { u64 words[4]; };

/* Word `n` of a round. It fills its register, and is unlike every other. */
static __always_inline u64 word(u64 round, unsigned int n)
{
	u64 value = (16 * round + n + 1) * 0x9e3779b97f4a7c15;

	OPTIMIZER_HIDE_VAR(value);
	return value;
}

static exact bool wl_in_registers(u64 round, u64 a, u64 b, u64 c, u64 d, u64 e)
{
	return a == word(round, 0) && b == word(round, 1) && c == word(round, 2) &&
	       d == word(round, 3) && e == word(round, 4);
}

/* arm64 has registers for eight. */
static exact bool wl_on_stack(u64 round, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, u64 i)
{
	return wl_in_registers(round, a, b, c, d, e) && f == word(round, 5) && g == word(round, 6) &&
	       h == word(round, 7) && i == word(round, 8);
}

static exact bool wl_variadic(u64 round, unsigned int count, ...)
{
	bool is_intact = true;
	va_list words;

	va_start(words, count);
	for (unsigned int n = 0; n < count; n++)
		is_intact &= va_arg(words, u64) == word(round, n);
	va_end(words);
	return is_intact;
}

static exact struct pair wl_pair(u64 round)
{
	return (struct pair){ word(round, 0), word(round, 1) };
}

static exact struct quad wl_quad(u64 round)
{
	return (struct quad){ { word(round, 0), word(round, 1), word(round, 2), word(round, 3) } };
}

/* The nine words live across the calls, so they fill the registers that a callee must keep. */
static exact bool wl_signatures(u64 round)
{
	u64 a = word(round, 0), b = word(round, 1), c = word(round, 2), d = word(round, 3),
	    e = word(round, 4), f = word(round, 5), g = word(round, 6), h = word(round, 7),
	    i = word(round, 8);
	struct pair pair = wl_pair(round);
	struct quad quad = wl_quad(round);

	return pair.low == a && pair.high == b && quad.words[0] == a && quad.words[3] == d &&
	       wl_variadic(round, 9, a, b, c, d, e, f, g, h, i) &&
	       wl_on_stack(round, a, b, c, d, e, f, g, h, i);
}

int workload_signatures(unsigned long count)
{
	while (count--)
		if (!wl_signatures(count))
			return -EIO;
	return 0;
}

static exact int wl_bury(unsigned int depth, unsigned long count)
{
	return depth > 1 ? wl_bury(depth - 1, count) : workload_signatures(count);
}

int workload_buried(unsigned long count)
{
	return wl_bury(BURIED_DEPTH, count);
}
