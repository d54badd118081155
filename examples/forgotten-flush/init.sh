#!/bin/sh
/bin/busybox --install -s /bin
mkdir /sys
mount -t sysfs sys /sys
insmod /mailbox.ko
mailbox=/sys/module/mailbox/parameters
# One write: between two, another task could flush the whole TLB and hide the bug.
echo "0 for Ada's eyes only
1 for Bob's eyes only" >$mailbox/post
cat $mailbox/boxes
poweroff -f
