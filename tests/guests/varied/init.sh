#!/bin/sh
# The kernel passes on "first" and "last" from its command line.
# shellcheck disable=SC2154
/bin/busybox mkdir -p /proc /dev /sys
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mount -t sysfs sys /sys
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled
until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
mkswap /dev/nvme0n1
swapon /dev/nvme0n1
varied "$first" "$last"
dmesg | grep -e 'Dynamic Preempt' -e 'page tables isolation'
grep -m1 -o -w pcid /proc/cpuinfo
grep -e pgmigrate_success -e pswpout -e pgsteal_kswapd -e thp_split_pmd /proc/vmstat
poweroff -f
