#!/bin/sh
# alpha is loaded at two addresses, and in between beta takes the first of them.
/bin/busybox --install -s /bin
mkdir /proc /sys
mount -t proc proc /proc
mount -t sysfs sys /sys
base() { grep -o '0x[0-9a-f]*' /proc/modules; }

insmod /alpha.ko
first=$(base)
rmmod alpha
insmod /beta.ko
# Linux hands out freed addresses again only after a while.
for _ in $(seq 50); do
    [ "$(base)" = "$first" ] && break
    rmmod beta
    insmod /beta.ko
done
insmod /alpha.ko
[ -e /debian.ko ] && insmod /debian.ko
echo "both are loaded"
visitor
poweroff -f
