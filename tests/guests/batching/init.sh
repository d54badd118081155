#!/bin/sh
# The kernel passes on "work" from its command line, which has several words.
# shellcheck disable=SC2154,SC2086
/bin/busybox mkdir -p /proc /dev /sys
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mount -t sysfs sys /sys
echo never >/sys/kernel/mm/transparent_hugepage/enabled
until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
mkswap /dev/nvme0n1
swapon /dev/nvme0n1
/bin/batching $work
dmesg | grep -e 'Dynamic Preempt' -e 'page tables isolation'
grep -e pgmigrate_success -e pswpout -e pgsteal_kswapd /proc/vmstat
poweroff -f
