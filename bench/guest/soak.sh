#!/bin/sh
# The soak's first process. It works in rounds for $seconds, and rests for $rest after each.
/bin/busybox mkdir -p /proc /sys /dev /tmp /disk
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs -o size=200m tmp /tmp
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order
mke2fs /dev/vda >/dev/null && mount -t ext4 /dev/vda /disk
mkswap /dev/vdb >/dev/null && swapon /dev/vdb
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0

# These outgrow the RAM, so each that a round reads has gone to swap.
for part in $(seq 0 29); do
    for _ in 1 2; do cat /bin/busybox; done >"/tmp/part$part"
done

round=0
while [ "$(cut -d . -f 1 /proc/uptime)" -lt "${seconds:-60}" ]; do
    round=$((round + 1))
    part=/tmp/part$((round % 30))
    workloads fork 20 >/dev/null &
    nc 10.0.2.100 7 -e sh -c "head -c 262144 $part & head -c 262144 >/disk/echo; wait" &
    dd if="$part" of=/disk/copy bs=1M conv=fsync 2>/dev/null
    wait
    dd if=/disk/copy bs=1M iflag=direct 2>/dev/null | head -c 262144 | cmp - /disk/echo || exit
    echo "round $round, $(grep pswp /proc/vmstat | xargs)"
    sleep "${rest:-0}"
done
echo "the soak is over"
poweroff -f
