// SPDX-License-Identifier: MIT OR Apache-2.0
// Calls into shared libraries.
#include "scenario.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <unistd.h>

int NAME(void);

TRACED int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

TRACED void worker(void)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	void *volatile memory = malloc(77);
	char byte;

	pthread_mutex_lock(&mutex);
	read(-1, &byte, 1);
	pthread_mutex_unlock(&mutex);
	free(memory);
	WORK();
}

TRACED void uses(void)
{
	int numbers[] = { 2, 1 };

	// The first round has the loader bind each function.
	worker();
	worker();
	qsort(numbers, 2, sizeof(int), compare);
	WORK();
}

TRACED void compares(void)
{
	void (*volatile pointer)(void *) = free;

	printf("%d\n", (void *)pointer == dlsym(RTLD_DEFAULT, "free"));
	worker();
	WORK();
}

TRACED void jumps(void)
{
	static jmp_buf back;

	if (!setjmp(back))
		longjmp(back, 1);
	if (!vfork())
		_exit(0);
	leaf();
	WORK();
}

#ifdef WITH_PLUGIN
TRACED void extends(void) { NAME(); WORK(); }
#endif

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(uses);
	SCENARIO(compares);
	SCENARIO(jumps);
#ifdef WITH_PLUGIN
	SCENARIO(extends);
#endif
	return 2;
}
