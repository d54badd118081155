#!/bin/sh
/bin/busybox --install -s /bin
mkdir /sys
mount -t sysfs sys /sys
insmod /sessions.ko
sessions=/sys/module/sessions/parameters
printf alice >$sessions/login
printf bob >$sessions/login
cat $sessions/greeting
echo 1 >$sessions/expire
sha256sum /bin/busybox
printf 'buy more coffee' >$sessions/note
sha256sum /bin/busybox
cat $sessions/greeting
poweroff -f
