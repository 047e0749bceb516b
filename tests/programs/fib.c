// SPDX-License-Identifier: MIT OR Apache-2.0
// Eleven million calls that do next to nothing, for the benchmark.
#include "scenario.h"

TRACED long fib(long n)
{
	long sum = n < 2 ? n : fib(n - 1) + fib(n - 2);

	WORK();
	return sum;
}

int main(void)
{
	printf("%ld\n", fib(33));
}
