// SPDX-License-Identifier: MIT OR Apache-2.0
// Signal handlers that make calls.
#include "scenario.h"
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#define STACK_BYTES (1 << 16)
#define TICKS 150
#define SS_AUTODISARM (1U << 31)

static int stack_flags;
static enum { BY_NAME, BY_NUMBER, BY_INSTRUCTION } way;
static sigjmp_buf landing;
static volatile int is_escaping, ticks;

TRACED void handler(int signal)
{
	leaf();
	if (is_escaping)
		siglongjmp(landing, signal);
	WORK();
}

UNTRACED static void install(int signal, void (*function)(int), char *stack)
{
	struct sigaction action = { .sa_handler = function, .sa_flags = stack ? SA_ONSTACK : 0 };
	stack_t own = { stack, stack_flags, STACK_BYTES };
	long result = SYS_sigaltstack;

	if (stack && way == BY_INSTRUCTION)
		__asm__ volatile("syscall" : "+a"(result) : "D"(&own), "S"(0L) : "rcx", "r11", "memory");
	else if (stack)
		result = way == BY_NAME ? sigaltstack(&own, NULL) : syscall(SYS_sigaltstack, &own, NULL);
	CHECK(!stack || !result);
	CHECK(!sigaction(signal, &action, NULL));
}

TRACED void raiser(void) { raise(SIGUSR1); leaf(); WORK(); }

TRACED void on_stack(char *stack)
{
	install(SIGUSR1, handler, stack);
	is_escaping = 0;
	raiser();
	is_escaping = 1;
	if (!sigsetjmp(landing, 1))
		raiser();
	leaf();
	WORK();
}

TRACED void handlers(void)
{
	static char below[STACK_BYTES];
	char above[STACK_BYTES];

	on_stack(NULL);
	on_stack(below);
	on_stack(above);
	WORK();
}

TRACED void tock(void) { WORK(); }

TRACED void tick(int signal)
{
	if (++ticks == TICKS)
		sigaction(SIGALRM, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL);
	tock();
	if (is_escaping)
		siglongjmp(landing, signal);
	WORK();
}

TRACED void hop(void) { leaf(); }
TRACED void busy(void) { leaf(); hop(); WORK(); }

// Nearly every signal arrives inside the runtime.
UNTRACED static void weather(char *stack)
{
	install(SIGALRM, tick, stack);
	ticks = 0;
	if (!sigsetjmp(landing, 1))
		setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 50 }, { 0, 50 } }, NULL);
	while (ticks < TICKS)
		busy();
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
}

TRACED void storm(void)
{
	char above[STACK_BYTES];

	for (is_escaping = 0; is_escaping < 2; is_escaping++) {
		weather(NULL);
		weather(above);
	}
	WORK();
}

TRACED void disarms(void)
{
	char above[STACK_BYTES];

	CHECK(sigaltstack(&(stack_t){ above, 0, 1 }, NULL) == -1 && errno == ENOMEM);
	stack_flags = SS_AUTODISARM;
	on_stack(above);
	is_escaping = 0;
	weather(above);
	WORK();
}

UNTRACED static void disarms_by_number(void) { way = BY_NUMBER; disarms(); }
UNTRACED static void disarms_unseen(void) { way = BY_INSTRUCTION; disarms(); }

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(handlers);
	SCENARIO(storm);
	SCENARIO(disarms);
	SCENARIO(disarms_by_number);
	SCENARIO(disarms_unseen);
	return 2;
}
