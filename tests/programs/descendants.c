// SPDX-License-Identifier: MIT OR Apache-2.0
// Every way to start another process, with environments of its own.
#include "scenario.h"
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *self;

TRACED void serve(void) { usleep(10000); }

TRACED void daemonizes(void)
{
	pid_t starter = getpid();

	CHECK(!daemon(1, 1));
	while (getppid() == starter)
		usleep(1000);
	for (int i = 0; i < 50; i++)
		serve();
	printf("parent %d\n", getppid());
}

TRACED void lingers(void)
{
	if (fork())
		return;
	setsid();
	printf("%d\n", getpid());
	fflush(stdout);
	while (getchar() != EOF)
		leaf();
	puts("done");
}

TRACED void prints_environment(void)
{
	for (char **entry = environ; *entry; entry++)
		puts(*entry);
	puts("--");
}

UNTRACED static void reap(void)
{
	int status;

	CHECK(wait(&status) > 0 && status == 0);
}

#define IN_CHILD(make, call) (make() ? reap() : ((void)(call), _exit(98)))

UNTRACED static int replace(void *arguments) { return execve(self, arguments, NULL); }

TRACED void spawns(void)
{
	char *arguments[] = { self, "prints_environment", NULL }, command[4096];
	char *own[] = { "PATH=/bin", "LD_PRELOAD=", "ASAN_OPTIONS=a=1", NULL };
	static char *large[3000], stack[1 << 16];

	for (int i = 0; i < 2999; i++)
		large[i] = "A=1";
	IN_CHILD(fork, execve(self, arguments, own));
	IN_CHILD(vfork, execve(self, arguments, NULL));
	IN_CHILD(vfork, execve(self, arguments, large));
	IN_CHILD(fork, execle(self, self, arguments[1], NULL, own));
	IN_CHILD(fork, fexecve(open(self, O_RDONLY | O_CLOEXEC), arguments, own));
	IN_CHILD(fork, syscall(SYS_execve, self, arguments, own));
	CHECK(clone(replace, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, arguments) > 0);
	reap();
	CHECK(!posix_spawn(NULL, self, NULL, NULL, arguments, own));
	reap();
	clearenv();
	IN_CHILD(fork, execvp(self, arguments));
	snprintf(command, sizeof(command), "cd /; unset OLDPWD; '%s' %s", self, arguments[1]);
	CHECK(!system(command));
	CHECK(!pclose(popen(command, "w")));
	CHECK(execve("/nowhere", arguments, own) && execve((char *)8, arguments, own));
}

// Neither the C library nor the environment takes part.
TRACED void execs_bare(void)
{
	char *arguments[] = { self, "prints_environment", NULL };

	__asm__ volatile("syscall" ::"a"(SYS_execve), "D"(self), "S"(arguments), "d"(0) : "memory");
}

TRACED void execs_descriptor(void)
{
	CHECK(!fexecve(open("static", O_RDONLY), (char *[]){ "static", NULL }, environ));
}

TRACED void hides_proc(void)
{
	CHECK(!mount("none", "/proc", "tmpfs", 0, NULL));
	CHECK(!execl("./plain", "plain", NULL));
}

UNTRACED int main(int argc, char **argv)
{
	self = argv[0];
	SCENARIO(daemonizes);
	SCENARIO(lingers);
	SCENARIO(prints_environment);
	SCENARIO(spawns);
	SCENARIO(execs_bare);
	SCENARIO(execs_descriptor);
	SCENARIO(hides_proc);
	return 2;
}
