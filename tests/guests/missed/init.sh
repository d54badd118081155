#!/bin/sh
/bin/busybox --install -s /bin
mkdir /sys
mount -t sysfs sys /sys
insmod /missed.ko is_fixed=Y
provoke fixed
echo N >/sys/module/missed/parameters/is_fixed
echo "the bugs begin"
provoke
poweroff -f
