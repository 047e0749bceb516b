/* SPDX-License-Identifier: GPL-2.0-only */
/* What trampoline.S knows of Rust's types. layout.rs asserts each of these. */
#ifndef RFTRACE_CONSTANTS_H
#define RFTRACE_CONSTANTS_H

/* Offsets into a trampoline::State. */
#define RFTRACE_STATE_FLAGS		0
#define RFTRACE_STATE_TASK_GENERATION	8
#define RFTRACE_STATE_VAR_OUTSIDE_ROOTS	16
#define RFTRACE_STATE_LIVE_RINGS	24

/* TraceFlags. */
#define RFTRACE_FLAG_OFF		0x1
#define RFTRACE_FLAG_TASK_FILTERS	0x78
#define RFTRACE_FLAG_ROOTS		0x4000
#define RFTRACE_FLAG_MUTING		0x100000
#define RFTRACE_FLAG_BACKFILL		0x1000000
#define RFTRACE_FLAG_FETCH		0x40000000
#define RFTRACE_FLAG_SLOW_FUNCTION	0x40001f87
#define RFTRACE_FLAG_SLOW_GRAPH		0xc47ba487

/* Where each Bloom filter has its bits in a byte of the table of sites. */
#define RFTRACE_SITES_ROOTS		0
#define RFTRACE_SITES_PROGRAMS		4

/* Offsets into a Ring. */
#define RFTRACE_RING_HEAD		0
#define RFTRACE_RING_COMMIT		8
#define RFTRACE_RING_SYNCED_WINDOW	16
#define RFTRACE_RING_SYNCED_TASK_HASH	24
#define RFTRACE_RING_WORDS		32

/* A ring's head counts events above so many bits, and words below them. */
#define RFTRACE_HEAD_INDEX_BITS		29
#define RFTRACE_BLOCK_WORDS		512

/* A function record, as Documentation/raw-format.md has it. */
#define RFTRACE_RECORD_TAG		1
#define RFTRACE_RECORD_FUNCTION_MASK	0x7ffffffc
#define RFTRACE_RECORD_CALLER_MASK	0x7fffffff
#define RFTRACE_RECORD_FLAGS_SHIFT	31
#define RFTRACE_RECORD_TIME_SHIFT	38
#define RFTRACE_RECORD_MIGRATION_MASK	0xf
#define RFTRACE_RECORD_NEED_RESCHED	0x10
#define RFTRACE_RECORD_IRQS_ON		0x40

#define RFTRACE_TASK_HASH_FACTOR	0x7f4a7c15

#endif
