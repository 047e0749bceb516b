// SPDX-License-Identifier: MIT OR Apache-2.0
// Calls of the dynamic loader. Its run path has a library called "plugin".
#include "scenario.h"
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>

// With optimisation, these are tail calls.
TRACED void *load(void) { return dlopen("plugin", RTLD_NOW); }
TRACED void *load_into(void) { return dlmopen(LM_ID_BASE, "plugin", RTLD_NOW); }
TRACED void *next(const char *name) { return dlsym(RTLD_NEXT, name); }
TRACED void *next_version(const char *name) { return dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5"); }

TRACED void callers(void)
{
	void *library = load();

	CHECK(library && !dlclose(library) && load_into());
	// The runtime has one too, and so finds another than the program does.
	CHECK(next("mcount") == dlsym(RTLD_NEXT, "mcount"));
	CHECK(next_version("mcount") == dlvsym(RTLD_NEXT, "mcount", "GLIBC_2.2.5"));
	leaf();
	WORK();
}

TRACED void closes(void)
{
	void *library = load();

	CHECK(library && !setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }) && !dlclose(library));
	leaf();
	WORK();
}

__attribute__((aligned(4096))) TRACED void hidden(void) { WORK(); }

// Only a CPU with protection keys enforces it.
UNTRACED static void hides(void)
{
	CHECK(!mprotect((void *)hidden, 4096, PROT_EXEC));
	hidden();
	WORK();
}

#define CALL_ONE(handle) ((int (*)(void))dlsym(handle, "one"))()

TRACED void binds_deep(void) { CALL_ONE(dlopen("plugin", RTLD_LAZY | RTLD_DEEPBIND)); WORK(); }
TRACED void isolates(void) { CALL_ONE(dlmopen(LM_ID_NEWLM, "plugin", RTLD_NOW)); WORK(); }

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(callers);
	SCENARIO(closes);
	SCENARIO(hides);
	SCENARIO(binds_deep);
	SCENARIO(isolates);
	return 2;
}
