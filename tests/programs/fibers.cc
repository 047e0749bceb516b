// SPDX-License-Identifier: MIT OR Apache-2.0
// Switches of stacks that the runtime is not told of.
#include "scenario.h"
#include <alloca.h>
#include <boost/context/detail/fcontext.hpp>
#include <boost/context/fiber.hpp>
#include <pthread.h>

using namespace boost::context;
using namespace boost::context::detail;

extern "C" {

TRACED void step(fiber &back)
{
	back = std::move(back).resume();
	leaf();
	WORK();
}

TRACED void body(fiber &back)
{
	for (int i = 0; i < 10; i++)
		step(back);
	WORK();
}

TRACED void resume(fiber &other) { other = std::move(other).resume(); WORK(); }

TRACED void take_turns(void)
{
	auto run = [](fiber &&back) { return body(back), std::move(back); };
	fiber a(run), b(run), dropped(run);

	resume(dropped);
	while (a)
		resume(a), resume(b);
}

// So large a frame must not be taken for the start of another stack.
TRACED void spacious(void)
{
	volatile char buffer[20000];

	buffer[0] = 0;
	leaf();
	WORK();
}

TRACED void yield(fcontext_t *back) { *back = jump_fcontext(*back, nullptr).fctx; WORK(); }

TRACED void routine(fcontext_t *back)
{
	for (int i = 0; i < 3; i++)
		yield(back), spacious();
	WORK();
}

UNTRACED static void begin(transfer_t from)
{
	routine(&from.fctx);
	jump_fcontext(from.fctx, nullptr);
}

TRACED void enter(fcontext_t *other) { *other = jump_fcontext(*other, nullptr).fctx; WORK(); }

enum { SIZE = 32768 };

__attribute__((always_inline)) UNTRACED static inline void run_two(char *stacks)
{
	fcontext_t high = make_fcontext(stacks + 2 * SIZE, SIZE, begin), low = make_fcontext(stacks + SIZE, SIZE, begin);

	for (int i = 0; i < 4; i++)
		enter(&high), enter(&low);
	leaf();
	WORK();
}

TRACED void adjoin(void) { run_two((char *)malloc(2 * SIZE)); }

TRACED void local(void)
{
	char stacks[2 * SIZE];

	run_two(stacks);
}

TRACED void first(transfer_t from)
{
	routine(&from.fctx);
	jump_fcontext(from.fctx, nullptr);
}

// The thread makes no traced call on its way to a fiber.
__attribute__((always_inline)) UNTRACED static inline void jump_to_three(char *stacks, void (*entry)(transfer_t))
{
	fcontext_t fibers[3];

	for (int i = 0; i < 3; i++)
		fibers[i] = make_fcontext(stacks + (3 - i) * SIZE, SIZE, entry);
	for (int round = 0; round < 4; round++) {
		for (fcontext_t &fiber : fibers)
			fiber = jump_fcontext(fiber, nullptr).fctx;
		leaf();
	}
	WORK();
}

TRACED void fixed(void)
{
	char stacks[3 * SIZE];

	jump_to_three(stacks, begin);
}

TRACED void twice(void) { fixed(); spacious(); fixed(); WORK(); }

static volatile int three = 3;

TRACED void variable(void) { jump_to_three((char *)alloca(three * SIZE), first); }

__attribute__((noinline)) UNTRACED static void holder(void)
{
	char stacks[3 * SIZE];

	jump_to_three(stacks, first);
}

// Makes a call from where a fiber with an open call has been.
__attribute__((noinline)) UNTRACED static void reuse(void)
{
	char buffer[1000] = {};

	__asm__ volatile("" ::"r"(buffer) : "memory");
	spacious();
	WORK();
}

TRACED void hidden(void) { holder(); reuse(); WORK(); }
UNTRACED void bare(void) { holder(); reuse(); WORK(); }

static fcontext_t traveller;

UNTRACED static void *schedule(void *) { return traveller = jump_fcontext(traveller, nullptr).fctx; }

// No traced call comes between the fiber's leaving one thread and its going on in another.
UNTRACED void migrates(void)
{
	pthread_t thread;

	traveller = make_fcontext((char *)malloc(SIZE) + SIZE, SIZE, begin);
	for (int i = 0; i < 2; i++) {
		schedule(nullptr);
		CHECK(!pthread_create(&thread, nullptr, schedule, nullptr) && !pthread_join(thread, nullptr));
	}
}
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(take_turns);
	SCENARIO(adjoin);
	SCENARIO(local);
	SCENARIO(twice);
	SCENARIO(variable);
	SCENARIO(hidden);
	SCENARIO(bare);
	SCENARIO(migrates);
	return 2;
}
