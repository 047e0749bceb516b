// SPDX-License-Identifier: MIT OR Apache-2.0
// Takes pairs of a library and a function. Loads, calls, unloads and deletes each in turn.
#include "scenario.h"
#include <dlfcn.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i += 2) {
		void *library = dlopen(argv[i], RTLD_NOW);
		int (*function)(void) = (int (*)(void))dlsym(library, argv[i + 1]);

		CHECK(function() == 1);
		printf("%p\n", (void *)function);
		CHECK(!dlclose(library) && !unlink(argv[i]));
	}
}
