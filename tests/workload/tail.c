// SPDX-License-Identifier: GPL-2.0
/* The one tail call. Kbuild forbids them in the other files. */
#include "workload.h"

exact void wl_tail(void)
{
	wl_leaf();
}
