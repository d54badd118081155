#!/bin/sh
/bin/busybox mkdir -p /proc /sys
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled
/bin/churn
grep -e pgmigrate_success -e thp_fault_alloc /proc/vmstat
ps -o pid,comm
poweroff -f
