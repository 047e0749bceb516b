// SPDX-License-Identifier: GPL-2.0
/*
 * A module whose init makes calls from known lines, and fails on request. A comment names each line
 * for the tests, which read this file.
 */
#include <linux/delay.h>
#include <linux/module.h>

#include "exact.h"

static int error;
module_param(error, int, 0);

static int steps;

static exact int ln_step(void)
{
	return ++steps;
}

static exact int ln_other(void)
{
	return steps += 2;
}

static exact int ln_fail(void)
{ /* fail */
	ln_other(); /* last */
	return -error;
}

static __always_inline int ln_inner(void)
{
	return ln_fail(); /* inner */
}

static __always_inline int ln_outer(void)
{
	int result = ln_inner(); /* outer */

	barrier();
	return result;
}

static exact notrace int ln_hidden(void)
{
	return ln_step() + 1; /* hidden */
}

static exact notrace int ln_hidden_jump(void)
{
	return ln_other();
}

static exact int ln_jump(void)
{
	if (steps < 0)
		return ln_step();
	return ln_other(); /* jump */
}

static exact int ln_either(int (*function)(void))
{
	if (steps < 0)
		return ln_other();
	return function();
}

static exact void ln_twice(void)
{
	ln_step(); /* first */
	steps++;
	ln_step(); /* second */
	barrier();
}

static exact void ln_loop(int turns)
{
	while (turns--)
		ln_step(); /* loop */
}

static exact __cold void ln_cold(void)
{
	msleep(30); /* sleep */
	barrier();
}

static exact int ln_run(void)
{
	int result;

	ln_hidden(); /* call_hidden */
	ln_hidden_jump(); /* call_hidden_jump */
	ln_jump(); /* call_jump */
	ln_either(ln_other); /* call_either */
	ln_twice(); /* call_twice */
	ln_loop(3); /* call_loop */
	if (steps)
		ln_cold(); /* call_cold */
	result = ln_outer(); /* run */
	barrier();
	return result;
}

static int __init ln_init(void)
{
	int result = ln_run(); /* init */

	barrier();
	return result;
}
module_init(ln_init);

static void __exit ln_exit(void)
{
}
module_exit(ln_exit);

MODULE_DESCRIPTION("Calls from known lines");
MODULE_LICENSE("GPL");
