// SPDX-License-Identifier: MIT OR Apache-2.0
// A test program is a set of scenarios, of which its argument picks one.
#define _GNU_SOURCE 1
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A function that is called as written, at any level of optimisation.
#ifdef __clang__
#define TRACED __attribute__((noinline))
#else
#define TRACED __attribute__((noipa))
#endif
#define UNTRACED __attribute__((no_instrument_function))

// Keeps a function from being dropped, and the call before it from becoming a jump.
#define WORK() __asm__ volatile("" ::: "memory")

#define CHECK(condition) \
	((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(99)))

#define SCENARIO(name) \
	if (argc > 1 && !strcmp(argv[1], #name)) \
		return name(), 0

TRACED __attribute__((unused)) static void leaf(void)
{
	WORK();
}
