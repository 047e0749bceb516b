// SPDX-License-Identifier: MIT OR Apache-2.0
// Calls that come from where a large frame has been, and are on no fiber.
#include "scenario.h"
#include <signal.h>
#include <sys/time.h>

static volatile int signals;

TRACED void fill(char *buffer) { buffer[0] = 0; WORK(); }

TRACED int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

// With optimisation this jumps to qsort.
TRACED void sort(int *numbers)
{
	{
		char buffer[20000];

		fill(buffer);
	}
	qsort(numbers, 2, sizeof(*numbers), compare);
}

TRACED void sorts(void)
{
	int numbers[] = { 2, 1 };

	sort(numbers);
	WORK();
}

TRACED void spacious(void)
{
	volatile char buffer[20000];

	buffer[0] = 0;
}

UNTRACED static void on_alarm(int number) { leaf(); signals++; }

// Some signals come before the frame is there, and some after it has gone.
TRACED void interrupted(void)
{
	struct itimerval often = { { 0, 100 }, { 0, 100 } }, never = { 0 };

	signal(SIGALRM, on_alarm);
	CHECK(!setitimer(ITIMER_REAL, &often, NULL));
	while (signals < 1000)
		spacious();
	CHECK(!setitimer(ITIMER_REAL, &never, NULL));
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(sorts);
	SCENARIO(interrupted);
	return 2;
}
