// SPDX-License-Identifier: MIT OR Apache-2.0
// Tasks that share more than usual, and many at once.
#include "scenario.h"
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

TRACED void in_child(void) { WORK(); }

TRACED int child(void *unused)
{
	for (int i = 0; i < 20000; i++)
		in_child();
	return 7;
}

TRACED void clones(void)
{
	static char stack[1 << 20];
	int flags[] = { CLONE_VM, CLONE_VM, CLONE_VM | CLONE_VFORK, 0 }, status;

	for (int round = 0; round < 4; round++) {
		CHECK(clone(child, stack + sizeof(stack), flags[round] | SIGCHLD, NULL) > 0);
		for (int i = 0; i < 20000; i++)
			leaf();
		CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 7);
	}
}

static pthread_barrier_t all;

TRACED void *member(void *unused)
{
	pthread_barrier_wait(&all);
	leaf();
	WORK();
	return unused;
}

TRACED void throngs(void)
{
	static pthread_t threads[5000];
	pthread_attr_t small;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 65536);
	pthread_barrier_init(&all, NULL, 5000);
	for (int i = 0; i < 5000; i++)
		CHECK(!pthread_create(threads + i, &small, member, NULL));
	for (int i = 0; i < 5000; i++)
		pthread_join(threads[i], NULL);
}

static sem_t is_ready;

TRACED void *stayer(void *name)
{
	leaf();
	if (name)
		pthread_setname_np(pthread_self(), name);
	sem_post(&is_ready);
	for (;;)
		pause();
}

TRACED void renames(void)
{
	pthread_t thread;

	sem_init(&is_ready, 0, 0);
	CHECK(!pthread_create(&thread, NULL, stayer, "by-itself") && !sem_wait(&is_ready));
	CHECK(!pthread_create(&thread, NULL, stayer, NULL) && !sem_wait(&is_ready));
	CHECK(!pthread_setname_np(thread, "by-another"));
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(clones);
	SCENARIO(throngs);
	SCENARIO(renames);
	return 2;
}
