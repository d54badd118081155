#!/bin/sh
/bin/busybox mkdir -p /proc /dev /sys
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mount -t sysfs sys /sys
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled

while [ ! -e /dev/nvme0n1 ] || [ ! -e /dev/nvme0n2 ]; do sleep 0.1; done
# Only the second area stays, so that the type in a swap entry is not zero.
for area in 1 2; do
    mkswap /dev/nvme0n$area
    swapon /dev/nvme0n$area
done
swapoff /dev/nvme0n1
/bin/pager
poweroff -f
