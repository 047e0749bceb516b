// SPDX-License-Identifier: MIT OR Apache-2.0
// The program that Documentation/programs.md walks through.
#include <stdio.h>

int foo(int n)
{
	return printf("3! = %d\n", n);
}

int bar(int n)
{
	return foo(n) < 0;
}

int factorial(int n)
{
	return n < 2 ? 1 : n * factorial(n - 1);
}

int main(void)
{
	int n = factorial(3);

	return bar(n);
}
