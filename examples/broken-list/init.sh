#!/bin/sh
/bin/busybox --install -s /bin
mkdir /sys
mount -t sysfs sys /sys
insmod /tickets.ko
tickets=/sys/module/tickets/parameters
for value in 1001 1002 1003 1004 1005; do
    echo $value >$tickets/stamp
done
sha256sum /bin/busybox
cat $tickets/second
poweroff -f
