#!/bin/sh
/bin/busybox --install -s /bin
mkdir /sys
mount -t sysfs sys /sys
taskset -p 1 $$
insmod /bank.ko
# An unrelated flush can hide the bug for a day.
for day in $(seq 100); do
    echo "$day" >/sys/module/bank/parameters/day
done
poweroff -f
