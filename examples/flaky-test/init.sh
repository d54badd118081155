#!/bin/sh
/bin/busybox --install -s /bin
mkdir -p /dev
mount -t devtmpfs dev /dev
insmod /meter.ko
billing
poweroff -f
