#!/bin/sh
/bin/busybox --install -s /bin
mkdir /sys
mount -t sysfs sys /sys
insmod /brief.ko
insmod /flaws.ko
insmod /brief.ko
cd /sys/module/flaws/parameters || exit
for flushes in Y N; do
    echo $flushes >flushes
    echo "flushes: $flushes"
    for name in late use own freed unflushed; do
        echo $name >run
    done
done
poweroff -f
