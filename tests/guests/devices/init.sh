#!/bin/sh
# Moves data through each device that it finds, and prints "NAME=HASH" for what arrived.
/bin/busybox mkdir -p /proc /sys /dev /tmp /share
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order
echo "drivers are loaded"

report() {
    echo "$1=$(md5sum | cut -c 1-32)"
}

# A disk starts with its name. Its first block is copied to the second, and read back from there.
use_disk() {
    name=$(head -c 64 "$1" | sed -n '1s/^test disk //p')
    [ "$name" ] || return
    dd if="$1" bs=256k count=1 2>/dev/null | tee /tmp/block | report "read_$name"
    dd if=/tmp/block of="$1" bs=256k seek=1 conv=fsync 2>/dev/null
    dd if="$1" bs=256k skip=1 count=1 iflag=direct 2>/dev/null | report "copied_$name"
}

# The other end is QEMU's own TFTP server, and a `cat` that sends everything back.
use_card() {
    name=$(basename "$(readlink "/sys/class/net/$1/device/driver")")
    ip link set "$1" up
    ip address add 10.0.2.15/24 dev "$1"
    until [ "$(cat "/sys/class/net/$1/carrier")" = 1 ]; do sleep 0.1; done
    tftp -g -b 1400 -r data -l /tmp/data 10.0.2.2
    report "fetched_$name" </tmp/data
    nc 10.0.2.100 7 -e sh -c "cat /tmp/data & head -c $(wc -c </tmp/data) >/tmp/echo; wait"
    report "echoed_$name" </tmp/echo
    ip address flush dev "$1"
    ip link set "$1" down
}

if [ "${disks:-}" ]; then
    until [ "$(find /sys/block -name '[sv]d*' -o -name 'nvme*' | wc -l)" -ge "$disks" ]; do
        sleep 0.1
    done
    for disk in /dev/[sv]d? /dev/nvme?n1; do
        [ -b "$disk" ] && use_disk "$disk"
    done
fi
for card in /sys/class/net/eth*; do
    [ -e "$card" ] && use_card "${card##*/}"
done
if grep -qs virtio /sys/class/misc/hw_random/rng_current; then
    echo "random=$(head -c 16 /dev/hwrng | xxd -p)"
fi
if mount -t 9p -o trans=virtio,msize=262144 share /share 2>/dev/null; then
    report shared </share/data
    cp /share/data /share/copy
    umount /share
fi
if [ "${keyboard:-}" ]; then
    exec 3</dev/tty1
    echo "type now"
    read -r typed <&3
    echo "typed=$typed"
    echo "on_screen=$(grep -c "$typed" /dev/vcs1)"
fi
# The test types commands, and waits for the end of each.
if [ "${driven:-}" ]; then
    stty -echo
    while echo "your turn" && read -r command; do
        eval "$command" </dev/null
    done
fi
# The mark of a first boot stays on a disk.
if [ "${twice:-}" ] && ! grep -q "booted once" "$twice"; then
    echo "booted once" | dd of="$twice" bs=256k seek=2 conv=fsync 2>/dev/null
    reboot -f
fi
poweroff -f
