// SPDX-License-Identifier: MIT OR Apache-2.0
// On-stack replacement where it is hard.
#include "scenario.h"
#include <alloca.h>
#include <pthread.h>
#include <rftrace_osr.h>
#include <sys/mman.h>

struct State {
	int64_t sum, goal;
	uint64_t threshold;
	rftrace_osr_compiler *compiler;
	// What the interpreter's destructor does.
	void (*cleanup)(State *);
	uint64_t asked_at[4], askings;
};

struct Guard {
	State *state;
	UNTRACED ~Guard() noexcept(false) { if (state->cleanup) state->cleanup(state); }
};

static bool has_shadow_stack;

extern "C" {

// Takes the place of the library's reading of the CPU's register.
UNTRACED uintptr_t rftrace_osr_shadow_stack(void) { return has_shadow_stack; }

// Counts up to the goal. Native code gives the result the other sign, and the point where it began.
RFTRACE_OSR_INTERPRETER int64_t interpret(State *state)
{
	struct rftrace_osr_counter loop = RFTRACE_OSR_COUNTER(state->threshold);
	Guard guard = { state };

	while (++state->sum < state->goal)
		if (rftrace_osr_is_hot(&loop) && RFTRACE_OSR_REPLACE(&loop, state->compiler, state))
			return rftrace_osr_leave();
	return state->sum;
}

TRACED int64_t native(void *state) { leaf(); return -((State *)state)->sum; }
UNTRACED rftrace_osr_code *supply(void *, uint64_t) { return native; }

UNTRACED rftrace_osr_code *supply_the_third_time(void *argument, uint64_t iterations)
{
	State *state = (State *)argument;

	state->asked_at[state->askings++] = iterations;
	return state->askings == 3 ? native : NULL;
}

TRACED void declines(void)
{
	State late = { 0, 100, 10, supply_the_third_time }, never = { 0, 25, 10, supply_the_third_time };

	CHECK(interpret(&late) == -30 && late.asked_at[0] == 10 && late.asked_at[1] == 20);
	CHECK(interpret(&never) == 25 && never.askings == 2);
}

TRACED void shadowed(void)
{
	State state = { 0, 100, 10, supply_the_third_time };

	has_shadow_stack = true;
	CHECK(interpret(&state) == 100 && state.askings == 0);
}

// Its state would be gone by the time the code ran, and a frame is replaced only once.
RFTRACE_OSR_INTERPRETER int64_t careless(State *lasting)
{
	struct rftrace_osr_counter loop = RFTRACE_OSR_COUNTER(1);
	State local = {};

	CHECK(!RFTRACE_OSR_REPLACE(&loop, supply, &local));
	CHECK(RFTRACE_OSR_REPLACE(&loop, supply, lasting));
	CHECK(!RFTRACE_OSR_REPLACE(&loop, supply, lasting));
	return rftrace_osr_leave();
}

TRACED void misuse(void) { State state = { 5 }; CHECK(careless(&state) == -5); }

struct Loops { int row, column; int64_t sum; };

TRACED int64_t native_loops(void *argument)
{
	Loops *at = (Loops *)argument;

	CHECK(at->row == 2 && at->column == 5);
	for (; at->row < 10; at->row++, at->column = 0)
		for (; at->column < 10; at->column++)
			at->sum += at->row * at->column;
	return at->sum;
}

UNTRACED rftrace_osr_code *supply_loops(void *, uint64_t) { return native_loops; }

// gcc aligns this frame and puts a copy of the return address in it.
RFTRACE_OSR_INTERPRETER int64_t two_loops(Loops *live, int size)
{
	struct rftrace_osr_counter outer = RFTRACE_OSR_COUNTER(25), inner = RFTRACE_OSR_COUNTER(25);
	alignas(64) char fixed[64];
	int64_t sum = 0;

	__asm__ volatile("" :: "r"(fixed), "r"(alloca(size)) : "memory");
	for (int row = 0; row < 10; row++) {
		for (int column = 0; column < 10; column++) {
			sum += row * column;
			if (rftrace_osr_is_hot(&inner)) {
				*live = { row, column + 1, sum };
				if (RFTRACE_OSR_REPLACE(&inner, supply_loops, live))
					return rftrace_osr_leave();
			}
		}
		CHECK(!rftrace_osr_is_hot(&outer));
	}
	return -1;
}

TRACED void loops(void) { Loops live; CHECK(two_loops(&live, 100) == 45 * 45); }

TRACED void inner_run(State *) { State state = { 0, 100, 3, supply }; CHECK(interpret(&state) == -3); }
TRACED void nests(void) { State state = { 0, 100, 7, supply, inner_run }; CHECK(interpret(&state) == -7); }

TRACED void thrower(State *state) { throw state->sum; }
TRACED int64_t native_thrower(void *state) { throw -((State *)state)->sum; }
UNTRACED rftrace_osr_code *supply_thrower(void *, uint64_t) { return native_thrower; }

TRACED int64_t catcher(State state)
{
	try {
		interpret(&state);
	} catch (int64_t thrown) {
		return thrown;
	}
	return 0;
}

// More often than there are landing pads.
TRACED void throws(void)
{
	for (int i = 0; i < 1100; i++)
		CHECK(catcher({ 0, 100, 7, supply, thrower }) == 7);
	CHECK(catcher({ 0, 100, 7, supply_thrower }) == -7);
}

static pthread_barrier_t all_armed;

UNTRACED void meet(State *) { pthread_barrier_wait(&all_armed); }

TRACED void *worker(void *threshold)
{
	State state = { 0, 100, (uint64_t)threshold, supply, meet };

	CHECK(interpret(&state) == -(int64_t)threshold);
	return NULL;
}

TRACED void threads(void)
{
	pthread_t workers[4];

	pthread_barrier_init(&all_armed, NULL, 4);
	for (long i = 0; i < 4; i++)
		pthread_create(&workers[i], NULL, worker, (void *)(10 + i));
	for (int i = 0; i < 4; i++)
		pthread_join(workers[i], NULL);
	WORK();
}

UNTRACED rftrace_osr_code *generate(void *, uint64_t)
{
	// mov (%rdi), %rax; neg %rax; ret
	static const unsigned char code[] = { 0x48, 0x8b, 0x07, 0x48, 0xf7, 0xd8, 0xc3 };
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(page, code, sizeof(code));
	CHECK(!mprotect(page, 4096, PROT_READ | PROT_EXEC));
	return (rftrace_osr_code *)page;
}

TRACED void generated(void) { State state = { 0, 100, 9, generate }; CHECK(interpret(&state) == -9); }

}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(declines);
	SCENARIO(shadowed);
	SCENARIO(misuse);
	SCENARIO(loops);
	SCENARIO(nests);
	SCENARIO(throws);
	SCENARIO(threads);
	SCENARIO(generated);
	return 2;
}
