// SPDX-License-Identifier: MIT OR Apache-2.0
// A program that limits what it may do.
#include "scenario.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static char **command;

TRACED void parse(void)
{
	// More than a page of records.
	for (int i = 0; i < 999; i++)
		leaf();
	write(1, "parsed\n", 7);
}

TRACED void strict(void)
{
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
	parse();
	syscall(SYS_exit, 0);
}

UNTRACED static void forbid(int number, int action)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	// libseccomp probes for features like this.
	CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL) && errno == EFAULT);
	CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){ 4, code }));
}

TRACED void filters_little(void) { forbid(SYS_ptrace, SECCOMP_RET_KILL_PROCESS); parse(); WORK(); }
TRACED void filters_much(void) { forbid(SYS_rt_sigprocmask, SECCOMP_RET_KILL_PROCESS); parse(); WORK(); }
TRACED void stops_clock(void) { CHECK(!prctl(PR_SET_TSC, PR_TSC_SIGSEGV)); parse(); WORK(); }

// Runs a command on a machine that refuses perf.
UNTRACED void without_perf(void)
{
	forbid(SYS_perf_event_open, SECCOMP_RET_ERRNO | EACCES);
	execv(command[0], command);
}

UNTRACED static long kilobytes(const char *field)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];

	while (fgets(line, sizeof(line), status) && strncmp(line, field, strlen(field)))
		;
	return atol(line + strlen(field));
}

TRACED void locks(void)
{
	static char array[1 << 20];
	long before;

	CHECK(!mlockall(MCL_CURRENT | MCL_FUTURE));
	before = kilobytes("VmLck:");
	parse();
	CHECK(mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
	CHECK(kilobytes("VmLck:") >= before + 1024);
	CHECK(kilobytes("VmRSS:") < 8192);
	// That fails for locked pages.
	CHECK(madvise((void *)((size_t)(array + 4096) & -4096), 4096, MADV_DONTNEED) && errno == EINVAL);
}

UNTRACED int main(int argc, char **argv)
{
	command = argv + 2;
	SCENARIO(strict);
	SCENARIO(filters_little);
	SCENARIO(filters_much);
	SCENARIO(stops_clock);
	SCENARIO(without_perf);
	SCENARIO(locks);
	return 2;
}
