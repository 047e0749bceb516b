// SPDX-License-Identifier: MIT OR Apache-2.0
// Code that looks at its own stack, or has another library do that.
#include "scenario.h"
#include <dlfcn.h>
#define UNW_LOCAL_ONLY
#include <libunwind.h>

extern "C" {

UNTRACED static void print_function(void *address)
{
	Dl_info place;

	CHECK(dladdr(address, &place));
	puts(place.dli_sname ?: "?");
}

struct Guard {
	UNTRACED ~Guard() { puts("unwound"); }
};

TRACED void thrower(void) { throw 1; }

TRACED void guarded(void)
{
	Guard guard;

	thrower();
}

TRACED void throws(void)
{
	// The second round shows that the first has left the stubs as they were.
	for (int i = 0; i < 2; i++) {
		try {
			guarded();
		} catch (int) {
			leaf();
		}
	}
}

TRACED void stepper(void)
{
	unw_context_t context;
	unw_cursor_t cursor;
	unw_word_t address;
	void *addresses[64];

	unw_getcontext(&context);
	unw_init_local(&cursor, &context);
	while (unw_step(&cursor) > 0 && !unw_get_reg(&cursor, UNW_REG_IP, &address))
		print_function((void *)address);
	for (int i = 0, count = unw_backtrace(addresses, 64); i < count; i++)
		print_function(addresses[i]);
}

TRACED void steps(void) { stepper(); WORK(); }

TRACED void own_caller(void) { print_function(__builtin_return_address(0)); leaf(); WORK(); }
TRACED void jumps_there(void) { own_caller(); }
TRACED void asks(void) { own_caller(); leaf(); jumps_there(); leaf(); WORK(); }

TRACED void outer_caller(void) { print_function(__builtin_return_address(1)); }
TRACED void between(void) { outer_caller(); leaf(); WORK(); }
TRACED void climbs(void) { between(); leaf(); WORK(); }

TRACED void *leaker(void) { void *memory = malloc(77); WORK(); return memory; }
TRACED void leaks(void) { for (int i = 0; i < 10; i++) leaker(); }
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(throws);
	SCENARIO(steps);
	SCENARIO(asks);
	SCENARIO(climbs);
	SCENARIO(leaks);
	return 2;
}
