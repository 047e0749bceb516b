// SPDX-License-Identifier: GPL-2.0
/* NMIs from the local APIC. */
#include <asm/apic.h>
#include <asm/nmi.h>

#include "../workload.h"

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	sample_stack(regs);
	return claim_nmi() ? NMI_HANDLED : NMI_DONE;
}

void raise_nmi(unsigned int cpu)
{
	apic->send_IPI_mask(cpumask_of(cpu), NMI_VECTOR);
}

int nmi_init(void)
{
	int error = stacks_init();

	if (error)
		return error;
	error = register_nmi_handler(NMI_LOCAL, on_nmi, 0, "workload");
	if (error)
		stacks_exit();
	return error;
}

void nmi_cleanup(void)
{
	unregister_nmi_handler(NMI_LOCAL, "workload");
	stacks_exit();
}
