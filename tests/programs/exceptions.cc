// SPDX-License-Identifier: MIT OR Apache-2.0
// Unwinding in C++.
#include "scenario.h"
#include <pthread.h>

struct Guard {
	TRACED ~Guard() { puts("cleanup"); WORK(); }
};

TRACED void g(int value)
{
	Guard guard;

	if (value)
		throw value;
	pthread_exit(nullptr);
}

TRACED void f()
{
	try {
		g(7);
	} catch (int) {
		leaf();
		throw;
	}
}

TRACED void h(int value) { printf("caught %d\n", value); WORK(); }

TRACED void rethrow()
{
	for (int i = 0; i < 2; i++) {
		try {
			f();
		} catch (int value) {
			h(value);
		}
	}
}

TRACED void *leaver(void *)
{
	Guard guard;

	g(0);
	return nullptr;
}

TRACED void leaves()
{
	pthread_t thread;

	pthread_create(&thread, nullptr, leaver, nullptr);
	pthread_join(thread, nullptr);
	WORK();
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(rethrow);
	SCENARIO(leaves);
	return 2;
}
