// SPDX-License-Identifier: MIT OR Apache-2.0
// A program with its own versions of functions that the runtime or the C library calls.
#include "scenario.h"
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t is_locked, has_forked;
static volatile int is_stalling;

// Each new thread comes here with the runtime's lock held.
UNTRACED void *pthread_getspecific(pthread_key_t key)
{
	if (is_stalling) {
		is_stalling = 0;
		sem_post(&is_locked);
		sem_wait(&has_forked);
	}
	return ((void *(*)(pthread_key_t))dlsym(RTLD_NEXT, "pthread_getspecific"))(key);
}

TRACED void *brief(void *unused) { return unused; }

UNTRACED static pthread_t start(void)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, brief, NULL));
	return thread;
}

TRACED void forks(void)
{
	int status;

	CHECK(!sem_init(&is_locked, 0, 0) && !sem_init(&has_forked, 0, 0));
	is_stalling = 1;
	start();
	sem_wait(&is_locked);
	if (!fork()) {
		// Only so that a failure ends.
		alarm(60);
		_exit(pthread_join(start(), NULL));
	}
	sem_post(&has_forked);
	CHECK(wait(&status) > 0 && status == 0);
}

void __libc_free(void *);
TRACED void free(void *memory) { __libc_free(memory); }

UNTRACED static int mappings_after(int threads)
{
	FILE *maps;
	int count = 0;

	while (threads--)
		pthread_join(start(), NULL);
	maps = fopen("/proc/self/maps", "r");
	for (int byte; (byte = getc(maps)) != EOF;)
		count += byte == '\n';
	return count;
}

TRACED void frees(void)
{
	int before = mappings_after(1);

	CHECK(mappings_after(100) < before + 10);
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(forks);
	SCENARIO(frees);
	return 2;
}
