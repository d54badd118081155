#!/bin/sh
# Keeps a disk, a network card, fork and CPU hotplug busy at once, and prints each round's name.
/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
until [ -b /dev/vda ] && [ -b /dev/nvme0n1 ]; do sleep 0.1; done
cpus=/sys/devices/system/cpu

use_disk() {
    head -c 500000 /dev/urandom >/tmp/block
    dd if=/tmp/block of=/dev/vda conv=fsync bs=64k 2>/dev/null
    dd if=/dev/vda of=/dev/nvme0n1 bs=32k count=16 iflag=direct oflag=direct 2>/dev/null
    dd if=/dev/nvme0n1 bs=512k count=1 iflag=direct 2>/dev/null | cmp -n 500000 - /tmp/block
}

use_network() {
    tftp -g -b 1400 -r data -l /tmp/data 10.0.2.2 && grep -q "test disk data" /tmp/data
}

use_fork() {
    [ "$(seq 12 | xargs -n 1 -P 4 echo | wc -l)" = 12 ]
}

use_offline() {
    echo 0 >$cpus/cpu1/online && echo 1 >$cpus/cpu1/online && sleep 0.5
}

# The host plugs a CPU in, and asks for it back.
use_plug() {
    spare=$cpus/cpu${first_spare:?}
    echo "plug it in"
    until [ -e "$spare/online" ]; do sleep 0.2; done
    echo 1 >"$spare/online"
    taskset $((1 << first_spare)) ls / >/dev/null || return
    echo "take it out"
    while [ -e "$spare" ]; do sleep 0.2; done
    sleep 1
}

for job in disk network fork offline plug; do
    while :; do
        if "use_$job"; then echo "done: $job"; else echo "WRONG: $job"; fi
    done &
done
wait
