// SPDX-License-Identifier: MIT OR Apache-2.0
// Arguments and results of each kind, in registers and on the stack.
#include "scenario.h"
#include <string>
#include <sys/mman.h>

#define USE(value) __asm__ volatile("" ::"m"(value) : "memory")

enum colour { RED = -1, GREEN = 5 };
struct mixed { int whole; double part; };
struct large { long words[5]; };
struct owner { long word; UNTRACED ~owner() { WORK(); } };
struct __attribute__((packed)) odd { char byte; int word; };

extern "C" {

TRACED int integers(signed char a, unsigned short b, int c, long d, bool e, colour f, int g, unsigned h)
{
	USE(a); USE(b); USE(c); USE(d); USE(e); USE(f); USE(g); USE(h);
	return -1;
}

TRACED float floats(float a, double b, long double c, int d)
{
	USE(a); USE(b); USE(c); USE(d);
	return a * 2;
}

TRACED long double spills(double a, double b, double c, double d, double e, double f, double g, double h, double i)
{
	WORK();
	return (long double)a + b + c + d + e + f + g + h + i;
}

TRACED const char *text(const char *string) { USE(string); return string; }
TRACED const char *passes_on(const char *string) { return text(string); }
TRACED colour pointers(int *none, void *some) { USE(none); USE(some); return GREEN; }
TRACED __int128 wide(__int128 a, int b) { USE(a); return a * b; }

TRACED large records(mixed a, large b, owner c, odd d, std::string e, int f, double g, int h, int i)
{
	USE(a); USE(b); USE(c); USE(d); USE(e); USE(f); USE(g); USE(h); USE(i);
	return b;
}

TRACED void variadic(int count, ...) { USE(count); }

// An optimiser drops the first two parameters.
__attribute__((noinline)) static int cloned(int unused, int constant, int real)
{
	USE(real);
	return constant + real;
}

TRACED void kinds(void)
{
	volatile int seven = 7;

	integers(-1, 65535, -3, -4000000000, true, RED, 7, 8);
	floats(1.5, -0.1, 2.25L, 4);
	spills(1, 2, 3, 4, 5, 6, 7, 8, 9);
	passes_on("tab\t\"\x1b");
	pointers(nullptr, (void *)0x1234);
	wide(-(__int128)1 << 70, 2);
	records({}, {}, {}, {}, "", 6, 7.5, 8, 9);
	variadic(1, 2);
	seven = cloned(1, 20, seven) + cloned(2, 20, seven);
}

TRACED void strings(void)
{
	char *page = (char *)mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memset(page, 'x', 4096);
	mprotect(page + 4096, 4096, PROT_NONE);
	text(nullptr);
	text((char *)8);
	text((char *)-1);
	text("");
	text(page + 4093);
	text(page);
	WORK();
}
}

UNTRACED int main(int argc, char **argv)
{
	SCENARIO(kinds);
	SCENARIO(strings);
	return 2;
}
