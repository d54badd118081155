#!/bin/sh
# The kernel's parameters choose: `racy=NAME` or `racy=NAME_fixed`, and `repeat=COUNT`.
# The tests of several modules, with commas between their names, run one after the other.
/bin/busybox --install -s /bin
mkdir -p /dev
mount -t devtmpfs dev /dev
taskset -p 1 $$ >/dev/null
IFS=,
for module in ${racy:?}; do
    insmod "/$module.ko"
    exercise "${module%_fixed}" "${repeat:-1}"
done
poweroff -f
