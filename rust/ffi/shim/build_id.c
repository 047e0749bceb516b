// SPDX-License-Identifier: GPL-2.0-only
/*
 * A module's build id. struct module has it only with CONFIG_STACKTRACE_BUILD_ID, and sysfs only
 * while the module is loaded, but the linker's note always lies in its read-only data.
 */

#include <linux/module.h>
#include <linux/unaligned.h>

#include "shim.h"

#define NT_BUILD_ID 3

struct note {
	struct elf_note header;
	u32 name;
	u32 id[RFTRACE_BUILD_ID_BYTES / sizeof(u32)];
};

/* The search passes over the red zones between the module's constants. Kbuild asks for SHA-1 ids. */
__no_sanitize_address const u8 *rftrace_module_build_id(const struct module *mod)
{
	const struct module_memory *data = &mod->mem[MOD_RODATA];

	for (size_t at = 0; at + sizeof(struct note) <= data->size; at += sizeof(u32)) {
		const struct note *note = data->base + at;

		if (note->name == get_unaligned((const u32 *)"GNU") && note->header.n_namesz == 4 &&
		    note->header.n_type == NT_BUILD_ID && note->header.n_descsz == sizeof(note->id))
			return (const u8 *)note->id;
	}
	return NULL;
}
