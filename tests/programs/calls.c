// SPDX-License-Identifier: MIT OR Apache-2.0
// Ways to call a function, and to leave one.
#include "scenario.h"
#include <alloca.h>
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

TRACED int h(int x) { WORK(); return x * 3; }
TRACED int g(int x) { return h(x + 1); }
TRACED void tail(void) { printf("%d\n", g(4)); leaf(); WORK(); }

// The runtime takes its fast path once it knows a call site.
TRACED void tails(void)
{
	for (volatile int i = 0; i < 1000; i++)
		tail();
	WORK();
}

TRACED int is_odd(int n);
TRACED int is_even(int n) { WORK(); return n ? is_odd(n - 1) : 1; }
TRACED int is_odd(int n) { WORK(); return n ? is_even(n - 1) : 0; }
TRACED void mutual(void) { printf("%d\n", is_even(1000000)); leaf(); WORK(); }

TRACED long descend(long n) { long sum = n ? descend(n - 1) : 0; WORK(); return sum + n; }
TRACED void deep(void) { printf("%ld\n", descend(100000)); WORK(); }

static jmp_buf landing;
TRACED void jumper(void) { longjmp(landing, 1); }
TRACED void middle(void) { jumper(); WORK(); }
TRACED int compare(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }

TRACED void jump(void)
{
	char letters[] = "ba";

	if (!setjmp(landing))
		middle();
	// This call is further down the stack than those that were left.
	qsort(letters, 2, 1, compare);
	if (!setjmp(landing))
		middle();
	leaf();
	puts(letters);
}

// gcc aligns this frame and puts a copy of the return address in it.
TRACED int aligned(int size)
{
	_Alignas(64) volatile char fixed[64];
	volatile char *variable = alloca(size);

	fixed[0] = variable[0] = 1;
	__asm__ volatile("" :: "r"(fixed), "r"(variable) : "memory");
	leaf();
	return fixed[0] + variable[0];
}

TRACED void frames(void)
{
	int total = aligned(10) + aligned(1000);
#ifndef __clang__
	TRACED void nested(int n) { total += n; leaf(); WORK(); }
	nested(5);
#endif
	printf("%d\n", total);
	WORK();
}

TRACED void walk(int size)
{
	void *addresses[32];
	int count = backtrace(addresses, size);

	// Only the first four are in this program, and so at a fixed distance.
	for (int i = 0; i < count; i++)
		printf("%td ", i < 4 ? (char *)addresses[i] - (char *)walk : 0);
	puts("");
	WORK();
}

TRACED void walker(void) { walk(32); walk(2); WORK(); }
TRACED void backtraces(void) { walker(); WORK(); }

TRACED void slow(void) { usleep(300000); WORK(); }
TRACED void outer(void) { leaf(); slow(); leaf(); WORK(); }
TRACED void uneven(void) { g(1); outer(); leaf(); WORK(); }

TRACED void many(void)
{
	for (int i = 0; i < 200000; i++)
		leaf();
	WORK();
}

TRACED void fault(void) { *(volatile int *)0 = 0; WORK(); }
TRACED void crash(void) { many(); fault(); WORK(); }
TRACED void suicide(void) { raise(SIGKILL); WORK(); }
TRACED void killed(void) { leaf(); suicide(); WORK(); }
TRACED void quit(void) { exit(7); }
TRACED void exits(void) { quit(); WORK(); }

// Tells that it runs, and goes on when its input ends.
TRACED void pauses(void)
{
	CHECK(write(1, "ready\n", 6) == 6);
	getchar();
	many();
	puts("done");
	WORK();
}

TRACED void untouched(void)
{
	struct itimerval timer;

	getitimer(ITIMER_PROF, &timer);
	printf("timer %ld, first free descriptor %d\n", timer.it_interval.tv_usec, dup(0));
	WORK();
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(tail);
	SCENARIO(tails);
	SCENARIO(mutual);
	SCENARIO(deep);
	SCENARIO(jump);
	SCENARIO(frames);
	SCENARIO(backtraces);
	SCENARIO(uneven);
	SCENARIO(many);
	SCENARIO(crash);
	SCENARIO(killed);
	SCENARIO(exits);
	SCENARIO(pauses);
	SCENARIO(untouched);
	return 2;
}
