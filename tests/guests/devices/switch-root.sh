#!/bin/sh
# Loads the drivers, and starts the system on the first virtio disk.
/bin/busybox mkdir -p /dev /root
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order
mount -t ext4 /dev/vda /root
exec switch_root /root /sbin/init
