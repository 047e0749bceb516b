// SPDX-License-Identifier: MIT OR Apache-2.0
// Makes the calls of the script on its standard input, for uftrace to record. A script is 16-bit
// words: a function's number plus one to call it, and 0 to return or to end a thread.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

#define UNTRACED __attribute__((no_instrument_function))

UNTRACED static void *make_calls(void *unused);

// Lists FUNCTION(0), FUNCTION(1) and so on.
#define FUNCTION(number) static void function_##number(void) { make_calls(NULL); }
#include "functions.h"
#undef FUNCTION

static void (*const functions[])(void) = {
#define FUNCTION(number) function_##number,
#include "functions.h"
};

static void *make_calls(void *unused)
{
	uint16_t word;

	while (fread_unlocked(&word, sizeof(word), 1, stdin) && word)
		functions[word - 1]();
	return unused;
}

UNTRACED int main(void)
{
	pthread_t thread;

	while (ungetc(getchar(), stdin) != EOF)
		if (pthread_create(&thread, NULL, make_calls, NULL) || pthread_join(thread, NULL))
			return 1;
}
