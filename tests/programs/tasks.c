// SPDX-License-Identifier: MIT OR Apache-2.0
// Threads, processes and contexts.
#include "scenario.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static char *program;

UNTRACED static void in_thread(void *(*function)(void *))
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, function, NULL) && !pthread_join(thread, NULL));
}

TRACED void *worker(void *unused)
{
	pthread_setname_np(pthread_self(), "worker");
	for (int i = 0; i < 20000; i++)
		leaf();
	return unused;
}

TRACED void threads(void)
{
	pthread_t workers[4];

	for (int i = 0; i < 4; i++)
		pthread_create(&workers[i], NULL, worker, NULL);
	for (int i = 0; i < 4; i++)
		pthread_join(workers[i], NULL);
	WORK();
}

TRACED void *brief(void *unused) { leaf(); WORK(); return unused; }

// More than there are rings.
TRACED void succession(void)
{
	for (int i = 0; i < 5000; i++)
		in_thread(brief);
	WORK();
}

TRACED void leave(void) { pthread_exit(NULL); }
TRACED void *leaver(void *unused) { leave(); WORK(); return unused; }
TRACED void doze(void) { pthread_cancel(pthread_self()); pause(); WORK(); }
TRACED void *dozer(void *unused) { doze(); WORK(); return unused; }
TRACED void endings(void) { in_thread(leaver); in_thread(dozer); WORK(); }

UNTRACED static void reap(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child);
	printf("status %d\n", status);
	fflush(stdout);
}

TRACED pid_t split(int is_raw) { pid_t pid = is_raw ? syscall(SYS_fork) : fork(); WORK(); return pid; }
TRACED void in_child(void) { WORK(); }

TRACED void forks(void)
{
	for (int is_raw = 0; is_raw < 2; is_raw++) {
		pid_t child = split(is_raw);

		if (!child) {
			in_child();
			exit(3);
		}
		reap(child);
	}
	leaf();
	WORK();
}

TRACED void replace(void) { execl(program, program, "reborn", NULL); _exit(98); }
TRACED void reborn(void) { leaf(); puts("reborn"); WORK(); }
TRACED void execs(void) { replace(); WORK(); }

TRACED void vforks(void)
{
	pid_t child = vfork();

	if (!child)
		replace();
	reap(child);
	leaf();
	WORK();
}

static ucontext_t home, away[2];

TRACED void yield(int self) { swapcontext(&away[self], &home); WORK(); }
TRACED void resume(int which) { swapcontext(&home, &away[which]); WORK(); }

TRACED void coroutine(int self)
{
	for (int i = 0; i < 2; i++) {
		printf("%d:%d ", self, i);
		yield(self);
	}
	leaf();
	WORK();
}

UNTRACED static void prepare(int which, char *stack, size_t size)
{
	getcontext(&away[which]);
	away[which].uc_stack = (stack_t){ .ss_sp = stack, .ss_size = size };
	away[which].uc_link = &home;
	makecontext(&away[which], (void (*)(void))coroutine, 1, which);
}

static char low_stack[1 << 16];

TRACED void contexts(void)
{
	char inner_stack[1 << 16];

	prepare(0, low_stack, sizeof(low_stack));
	prepare(1, inner_stack, sizeof(inner_stack));
	for (int i = 0; i < 6; i++)
		resume(i % 2);
	leaf();
	WORK();
}

TRACED void *adopt(void *unused) { resume(0); WORK(); return unused; }

TRACED void migration(void)
{
	prepare(0, low_stack, sizeof(low_stack));
	resume(0);
	in_thread(adopt);
	resume(0);
	WORK();
}

static jmp_buf landing;

TRACED void jumper(void) { longjmp(landing, 1); }

TRACED void array_owner(void)
{
	char stack[1 << 16];

	prepare(0, stack, sizeof(stack));
	for (int i = 0; i < 3; i++)
		resume(0);
	WORK();
}

// Its frame ends within what was array_owner's array.
TRACED void successor(void)
{
	volatile char padding[1024];

	padding[0] = 0;
	if (!setjmp(landing))
		jumper();
	prepare(1, low_stack, sizeof(low_stack));
	for (int i = 0; i < 3; i++)
		swapcontext(&home, &away[1]);
	leaf();
	WORK();
}

TRACED void reuses(void) { array_owner(); successor(); WORK(); }

TRACED void forks_context(void)
{
	pid_t child;

	prepare(0, low_stack, sizeof(low_stack));
	resume(0);
	fflush(stdout);
	if ((child = fork()))
		reap(child);
	resume(0);
	resume(0);
	WORK();
}

TRACED void handler(int signal) { WORK(); }

TRACED void signal_parent(void)
{
	sigset_t blocked;

	sigprocmask(SIG_BLOCK, NULL, &blocked);
	kill(getppid(), SIGUSR1);
	_exit(sigismember(&blocked, SIGUSR1));
}

TRACED void interrupts(void)
{
	pid_t child;

	signal(SIGUSR1, handler);
	if (!(child = vfork()))
		signal_parent();
	reap(child);
	WORK();
}

UNTRACED int main(int argc, char **argv)
{
	program = argv[0];
	SCENARIO(threads);
	SCENARIO(succession);
	SCENARIO(endings);
	SCENARIO(forks);
	SCENARIO(execs);
	SCENARIO(reborn);
	SCENARIO(vforks);
	SCENARIO(contexts);
	SCENARIO(migration);
	SCENARIO(reuses);
	SCENARIO(forks_context);
	SCENARIO(interrupts);
	return 2;
}
