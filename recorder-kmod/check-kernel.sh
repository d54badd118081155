#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-or-later
# check-kernel.sh HEADERS: fails, and prints the cause, if a kernel's headers rule the module out.

refuse() {
    echo "$*"
    exit 1
}

has() {
    grep -qsx "CONFIG_$1" "$headers/include/config/auto.conf"
}

headers=$1
has KVM=m || refuse "this kernel does not have KVM as a module"
has DEBUG_INFO_BTF_MODULES=y ||
    refuse "this kernel has no BTF for its modules, so the module cannot confirm KVM's layout"
if grep -qs '[[:space:]]vcpu_load[[:space:]].*module:' "$headers/Module.symvers"; then
    refuse "this kernel keeps KVM's exports for KVM's own modules, so it cannot record under KVM"
fi
