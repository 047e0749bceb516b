// SPDX-License-Identifier: MIT OR Apache-2.0
// Hot functions, and calls that are running when recording starts.
#include "scenario.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

TRACED void rare(void) { WORK(); }
TRACED void tiny(int i) { if (i % 100000 == 0) rare(); WORK(); }
TRACED void fitful(int i) { if (i % 50 == 0) usleep(100); WORK(); }

TRACED void hot(void)
{
	for (int i = 0; i < 300000; i++)
		tiny(i);
	for (int i = 0; i < 5000; i++)
		fitful(i);
	// A site that is new after the muting.
	for (int i = 0; i < 100000; i++)
		tiny(1);
	WORK();
}

TRACED void trigger(void) { leaf(); WORK(); }
TRACED int compare(const void *a, const void *b) { trigger(); return *(const char *)a - *(const char *)b; }

// The C library's frames, in between, have neither hooks nor frame pointers.
TRACED double sorter(double x)
{
	char letters[] = "ba";

	leaf();
	qsort(letters, 2, 1, compare);
	rare();
	return x * letters[0];
}

TRACED void sorts(void) { leaf(); printf("%a\n", sorter(0.1)); leaf(); WORK(); }

TRACED long descend(long n) { long sum = n ? descend(n - 1) : (trigger(), 0); WORK(); return sum + n; }
TRACED void deep(void) { printf("%ld\n", descend(100000)); WORK(); }

static jmp_buf landing;
TRACED void jumper(void) { trigger(); longjmp(landing, 1); }
TRACED void jumps(void) { if (!setjmp(landing)) jumper(); rare(); WORK(); }

TRACED void handler(int signal) { trigger(); WORK(); }
TRACED void raiser(void) { raise(SIGUSR1); rare(); WORK(); }

TRACED void handles(void)
{
	char stack[1 << 16];

	CHECK(!sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL));
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK }, NULL);
	raiser();
	WORK();
}

static pthread_barrier_t barrier;

TRACED void *bystander(void *unused)
{
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	rare();
	WORK();
	return unused;
}

// Tells that it runs, and goes on when its input ends.
TRACED void reader(void) { CHECK(write(1, "ready\n", 6) == 6); getchar(); leaf(); WORK(); }

TRACED void pauses(void)
{
	pthread_t thread;

	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&thread, NULL, bystander, NULL);
	pthread_barrier_wait(&barrier);
	trigger();
	reader();
	pthread_barrier_wait(&barrier);
	pthread_join(thread, NULL);
	WORK();
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(hot);
	SCENARIO(sorts);
	SCENARIO(deep);
	SCENARIO(jumps);
	SCENARIO(handles);
	SCENARIO(pauses);
	return 2;
}
