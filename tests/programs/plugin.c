// SPDX-License-Identifier: MIT OR Apache-2.0
// A library whose one function is called NAME.
int NAME(void)
{
	return 1;
}

#ifdef HAS_CONSTRUCTOR
__attribute__((constructor, noinline)) static void constructor(void) { __asm__ volatile(""); }
#endif
