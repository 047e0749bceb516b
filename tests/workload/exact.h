/* SPDX-License-Identifier: GPL-2.0 */
#ifndef WORKLOAD_EXACT_H
#define WORKLOAD_EXACT_H

#include <linux/compiler.h>

/* A function that is called as the source says: never inlined, cloned, merged or dropped. */
#if __has_attribute(__noipa__)
#define exact __used __attribute__((__noipa__))
#else
#define exact __used noinline
#endif

#endif
