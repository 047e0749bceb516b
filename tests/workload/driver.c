// SPDX-License-Identifier: GPL-2.0

/* A platform driver whose init or probe fails, for `rftrace why`. */

#include <linux/module.h>
#include <linux/platform_device.h>

#include "exact.h"

static int init_error;
module_param(init_error, int, 0);
static int probe_error;
module_param(probe_error, int, 0);

static struct platform_device *device;

static exact int drv_check(int error)
{
	return -error;
}

static exact int drv_probe(struct platform_device *unused)
{
	return drv_check(probe_error);
}

static struct platform_driver driver = {
	.probe = drv_probe,
	.driver.name = "rftrace_test_driver",
};

static int __init drv_init(void)
{
	int error = drv_check(init_error) ?: platform_driver_register(&driver);

	if (error)
		return error;
	device = platform_device_register_simple(driver.driver.name, PLATFORM_DEVID_NONE, NULL, 0);
	if (IS_ERR(device))
		platform_driver_unregister(&driver);
	return PTR_ERR_OR_ZERO(device);
}
module_init(drv_init);

static void __exit drv_exit(void)
{
	platform_device_unregister(device);
	platform_driver_unregister(&driver);
}
module_exit(drv_exit);

MODULE_DESCRIPTION("A driver that fails on request");
MODULE_LICENSE("GPL");
