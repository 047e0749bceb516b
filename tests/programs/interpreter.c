// SPDX-License-Identifier: MIT OR Apache-2.0
// A bytecode interpreter that goes on in native code once its loop is hot. Documentation/osr.md
// walks through it. The argument is the threshold, 1000 unless given. It runs this:
//
//	b() = 3    c() = 4    a() = b() + c()
//	origin() { sum = 0; do sum += a(); while (sum < 140000); return sum; }
#include <inttypes.h>
#include <rftrace_osr.h>
#include <stdio.h>
#include <stdlib.h>

#define GOAL 140000
// So that the trace shows it.
#define NOT_INLINED __attribute__((noinline))

enum { PUSH, ADD, CALL, LOOP_WHILE_BELOW, RETURN };
enum { ORIGIN, A, B, C };

static const int bytecode[][9] = {
	[ORIGIN] = { PUSH, 0, CALL, A, ADD, LOOP_WHILE_BELOW, GOAL, 2, RETURN },
	[A] = { CALL, B, CALL, C, ADD, RETURN },
	[B] = { PUSH, 3, RETURN },
	[C] = { PUSH, 4, RETURN },
};

// What is live at a back edge. It belongs to the caller, since the interpreter's frame will go.
struct live {
	int function;
	int64_t sum;
};

static uint64_t threshold = 1000, interpreted, interpreted_at_switch, switched_at, native_calls;

NOT_INLINED int64_t native_b(void) { native_calls++; return 3; }
NOT_INLINED int64_t native_c(void) { native_calls++; return 4; }
NOT_INLINED int64_t native_a(void) { native_calls++; return native_b() + native_c(); }

// Enters origin() at its back edge.
static int64_t native_origin(void *state)
{
	int64_t sum = ((struct live *)state)->sum;

	do
		sum += native_a();
	while (sum < GOAL);
	return sum;
}

// A real interpreter would generate code here.
NOT_INLINED rftrace_osr_code *compile(void *state, uint64_t iterations)
{
	if (((struct live *)state)->function != ORIGIN)
		return NULL;
	switched_at = iterations;
	interpreted_at_switch = interpreted;
	return native_origin;
}

RFTRACE_OSR_INTERPRETER int64_t interpret(struct live *live)
{
	struct rftrace_osr_counter loop = RFTRACE_OSR_COUNTER(threshold);
	const int *start = bytecode[live->function], *next = start;
	int64_t stack[3] = { 0 }, *top = stack;

	interpreted++;
	for (;;) {
		switch (*next++) {
		case PUSH:
			*++top = *next++;
			break;
		case ADD:
			top--;
			top[0] += top[1];
			break;
		case CALL:
			*++top = interpret(&(struct live){ .function = *next++ });
			break;
		case LOOP_WHILE_BELOW:
			if (*top >= next[0]) {
				next += 2;
				break;
			}
			next = start + next[1];
			if (rftrace_osr_is_hot(&loop)) {
				live->sum = *top;
				if (RFTRACE_OSR_REPLACE(&loop, compile, live))
					return rftrace_osr_leave();
			}
			break;
		case RETURN:
			return *top;
		}
	}
}

int main(int argc, char **argv)
{
	struct live live = { .function = ORIGIN };

	if (argc > 1)
		threshold = strtoull(argv[1], NULL, 10);
	printf("origin() = %" PRId64 "\n", interpret(&live));
	if (switched_at)
		printf("switched at iteration %" PRIu64 "; interpreted calls since: %" PRIu64 "\n",
		       switched_at, interpreted - interpreted_at_switch);
	printf("%" PRIu64 " interpreted calls, %" PRIu64 " native\n", interpreted, native_calls);
}
