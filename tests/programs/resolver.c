// SPDX-License-Identifier: MIT OR Apache-2.0
// A library that asks the loader while it is being relocated, which is before the runtime is.
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <stddef.h>

static void chosen(void) {}

static void (*resolver(void))(void)
{
	return dlsym(RTLD_DEFAULT, "puts") && dlvsym(RTLD_DEFAULT, "puts", "GLIBC_2.2.5") ? chosen : NULL;
}

static void indirect(void) __attribute__((ifunc("resolver")));

__attribute__((constructor)) static void start(void) { indirect(); }
