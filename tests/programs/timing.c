// SPDX-License-Identifier: MIT OR Apache-2.0
// Calls whose times the program measures too, and prints in nanoseconds.
#include "scenario.h"
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

UNTRACED static long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

// Prints how long a call has taken, and for how much of that the thread has run.
#define TIMED(call) ({ \
	long began = now(CLOCK_MONOTONIC), ran = now(CLOCK_THREAD_CPUTIME_ID); \
	call; \
	ran = now(CLOCK_THREAD_CPUTIME_ID) - ran; \
	printf("%ld %ld\n", now(CLOCK_MONOTONIC) - began, ran); \
})

TRACED void nap(void) { usleep(200000); WORK(); }

// So many switches with no record between them are summed before the call ends.
TRACED void fidget(void)
{
	for (int i = 0; i < 12000; i++)
		usleep(50);
}

TRACED void compete(void)
{
	for (long until = now(CLOCK_THREAD_CPUTIME_ID) + 100000000; now(CLOCK_THREAD_CPUTIME_ID) < until;)
		for (volatile int i = 0; i < 100000; i++)
			;
}

TRACED void waits(void)
{
	cpu_set_t one = { 0 };
	pid_t rival;

	TIMED(nap());
	TIMED(fidget());
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_setaffinity(0, sizeof(one), &one));
	if (!(rival = fork()))
		for (alarm(60);;)
			;
	TIMED(compete());
	kill(rival, SIGKILL);
}

TRACED void flood(void)
{
	for (int i = 0; i < 2000000; i++)
		leaf();
}

TRACED void floods(void) { TIMED(flood()); }

TRACED void pauses(void)
{
	puts("ready");
	fflush(stdout);
	getchar();
	flood();
	WORK();
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(waits);
	SCENARIO(floods);
	SCENARIO(pauses);
	return 2;
}
