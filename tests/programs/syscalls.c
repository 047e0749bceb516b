// SPDX-License-Identifier: MIT OR Apache-2.0
// Functions that each give the kernel one kind of work, for `rftrace run --kernel`.
#include "scenario.h"
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

TRACED void ask_parent(void) { syscall(SYS_getppid); WORK(); }
TRACED void touch(volatile char *page) { *page = 1; }

int main(void)
{
	char *pages = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (int i = 0; i < 3; i++) {
		ask_parent();
		touch(pages + i * 4096);
		leaf();
	}
	return 5;
}
