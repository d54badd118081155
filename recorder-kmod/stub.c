// SPDX-License-Identifier: GPL-2.0-or-later
/* What DKMS installs where the real module does not compile. dkms.conf says why. */
#include <linux/module.h>

static int __init refuse(void)
{
	pr_err("backwalk: the module does not compile for this kernel; `backwalk install-module` shows why\n");
	return -ENOEXEC;
}
module_init(refuse);

MODULE_DESCRIPTION("Says that Backwalk cannot record on this kernel");
MODULE_LICENSE("GPL");
