#!/bin/sh
/bin/busybox mkdir -p /dev
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order
until [ -b /dev/vda ]; do sleep 0.1; done
/bin/piped
poweroff -f
