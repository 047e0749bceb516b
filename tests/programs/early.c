// SPDX-License-Identifier: MIT OR Apache-2.0
// Instrumented code that runs before the C library is ready.
#include "scenario.h"

TRACED static int chosen(void) { return 1; }
TRACED static int (*resolver(void))(void) { return chosen; }
int indirect(void) __attribute__((ifunc("resolver")));

TRACED static void first(void) { WORK(); }
__attribute__((section(".preinit_array"), used)) static void (*preinit)(void) = first;

TRACED void resolved(void) { CHECK(indirect() == 1); WORK(); }

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(resolved);
	return 2;
}
