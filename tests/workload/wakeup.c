// SPDX-License-Identifier: GPL-2.0
/*
 * Ends a suspend to idle, which QEMU's RTC cannot do. A guest has no cpuidle driver, so its timers
 * keep running.
 */
#include <linux/hrtimer.h>
#include <linux/platform_device.h>
#include <linux/suspend.h>

#include "workload.h"

static struct hrtimer alarm_timer;
static struct platform_device *alarm_device;
static unsigned long alarm_ms;

static enum hrtimer_restart ring(struct hrtimer *timer)
{
	pm_system_wakeup();
	return HRTIMER_NORESTART;
}

/* The last step of a suspend, so the steps before it may take as long as they like. */
static int arm(struct device *device)
{
	if (alarm_ms)
		hrtimer_start(&alarm_timer, ms_to_ktime(alarm_ms), HRTIMER_MODE_REL_HARD);
	alarm_ms = 0;
	return 0;
}

static const struct dev_pm_ops alarm_operations = { .suspend_noirq = arm };

static struct platform_driver alarm_driver = {
	.driver = { .name = "workload", .pm = &alarm_operations },
};

/* Makes the next suspend last this long. */
int workload_wakeup(unsigned long ms)
{
	alarm_ms = ms;
	return 0;
}

int wakeup_init(void)
{
	int error = platform_driver_register(&alarm_driver);

	if (error)
		return error;
	set_up_timer(&alarm_timer, ring, HRTIMER_MODE_REL_HARD);
	alarm_device = platform_device_register_simple("workload", PLATFORM_DEVID_NONE, NULL, 0);
	if (IS_ERR(alarm_device))
		platform_driver_unregister(&alarm_driver);
	return PTR_ERR_OR_ZERO(alarm_device);
}

void wakeup_exit(void)
{
	platform_device_unregister(alarm_device);
	platform_driver_unregister(&alarm_driver);
	hrtimer_cancel(&alarm_timer);
}
