// SPDX-License-Identifier: MIT OR Apache-2.0
// Arguments and results in every kind of register. Each kind is a new thread's first traced call,
// and is then repeated while many pages fill.
#include "scenario.h"
#include <errno.h>
#include <immintrin.h>
#include <pthread.h>
#include <stdarg.h>

#define AVX __attribute__((target("avx")))
#define ROUNDS 5000

struct pair { long low, high; };

TRACED double doubles(double a, double b, double c, double d, double e, double f, double g, double h)
{
	return a + b / 3 + c / 5 + d / 7 + e / 11 + f / 13 + g / 17 + h / 19;
}

TRACED struct pair integers(long a, long b, long c, long d, long e, long f, long g)
{
	return (struct pair){ a + 3 * b + 5 * c, 7 * d + 11 * e + 13 * f + 17 * g };
}

TRACED long double extended(long double a) { return a / 7; }

TRACED double variadic(int count, ...)
{
	double sum = 0;
	va_list list;

	va_start(list, count);
	while (count--)
		sum = sum / 3 + va_arg(list, double);
	va_end(list);
	return sum;
}

TRACED AVX __m256 vectors(__m256 a, __m256 b) { return a / b + b; }

UNTRACED AVX static double use_vectors(float x)
{
	__m256 result = vectors((__m256){ x, 2, 3, 4, 5, 6, 7, x }, (__m256){ 9, 8, 7, 6, 5, x, 3, 2 });

	return result[0] + result[3] + result[5] + result[7];
}

UNTRACED static void *repeat(void *kind)
{
	long double sum = 0;

	for (int i = 1; i <= ROUNDS; i++) {
		struct pair pair;

		errno = i;
		switch ((long)kind) {
		case 0: sum += doubles(i, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5); break;
		case 1: pair = integers(i, 2, 3, 4, 5, 6, i), sum += pair.low * pair.high; break;
		case 2: sum += extended(i); break;
		case 3: sum += variadic(3, 1.25, (double)i, 3.75); break;
		case 4: sum += use_vectors(i); break;
		}
		CHECK(errno == i);
	}
	printf("%La\n", sum);
	return NULL;
}

// Calls from inside a traced function take the runtime's fast path.
TRACED void *enclosed(void *kind) { repeat(kind); WORK(); return NULL; }

UNTRACED int main(void)
{
	for (long kind = 0; kind < 10; kind++) {
		pthread_t thread;

		pthread_create(&thread, NULL, kind < 5 ? repeat : enclosed, (void *)(kind % 5));
		pthread_join(thread, NULL);
	}
}
