// SPDX-License-Identifier: MIT OR Apache-2.0
// What a program shares with the command that started it.
#include "scenario.h"
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static char **command;

// It must have a process group to itself and the recorder.
TRACED void group(void)
{
	// Real-time signals queue, and are taken and passed on in order of their numbers.
	int counted = SIGRTMIN, last = SIGRTMIN + 1, count = 0;
	sigset_t both;

	CHECK(getpgrp() == getppid());
	// Only so that a failure ends.
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGALRM, SIG_IGN);
	sigemptyset(&both);
	sigaddset(&both, counted);
	sigaddset(&both, last);
	sigprocmask(SIG_BLOCK, &both, NULL);
	kill(0, SIGALRM);
	if (!fork())
		_exit(kill(0, counted));
	CHECK(wait(NULL) > 0);
	puts("ready");
	fflush(stdout);
	while (sigwaitinfo(&both, NULL) == counted)
		count++;
	printf("%d\n", count);
}

TRACED void waits(void)
{
	// Only so that a failure ends.
	alarm(60);
	puts("ready");
	pause();
}

// Runs a command as the leader of a terminal's session, and hangs up.
TRACED void hangs_up(void)
{
	int terminal, status;
	char byte;

	if (!forkpty(&terminal, NULL, NULL, NULL)) {
		// The tests may run under nohup.
		signal(SIGHUP, SIG_DFL);
		execv(command[0], command);
		_exit(98);
	}
	while (read(terminal, &byte, 1) == 1 && byte != '\n')
		;
	CHECK(!close(terminal) && wait(&status) > 0);
	printf("%d\n", WEXITSTATUS(status));
}

TRACED void inherits(void)
{
	sigset_t blocked;

	sigprocmask(SIG_BLOCK, NULL, &blocked);
	CHECK(!sigismember(&blocked, SIGTERM));
	printf("ignored %d, closed %d\n", signal(SIGPIPE, SIG_DFL) == SIG_IGN, fcntl(0, F_GETFD) < 0);
}

UNTRACED int main(int argc, char **argv)
{
	command = argv + 2;
	SCENARIO(group);
	SCENARIO(waits);
	SCENARIO(hangs_up);
	SCENARIO(inherits);
	return 2;
}
