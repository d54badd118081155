#!/bin/sh
# With disks=N it smudges that many disks. With files=N it makes that many files on /dev/vda.
/bin/busybox mkdir -p /proc /sys /dev /mnt
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
while read -r module; do
    case $module in
    libata) insmod /modules/libata.ko force=2.00:pio4 ;;
    usb?storage) insmod "/modules/$module.ko" delay_use=0 ;;
    *) insmod "/modules/$module.ko" ;;
    esac
done </modules/order
echo "drivers are loaded"

if [ "${disks:-}" ]; then
    until [ "$(find /dev -name '[sv]d?' -o -name 'nvme?n1' -o -name fd0 | wc -l)" -ge "$disks" ]; do
        sleep 0.1
    done
    for disk in /dev/[sv]d? /dev/nvme?n1 /dev/fd0; do
        [ -b "$disk" ] && smudge "$disk" "$(head -c 64 "$disk" | sed -n '1s/^test disk //p')"
    done
fi

# Each file is synced under its final name before it is reported. The scratch files never are.
if [ "${files:-}" ]; then
    mount -t ext4 -o discard /dev/vda /mnt
    for number in $(seq "$files"); do
        mkdir -p "/mnt/scratch/$number"
        seq "$((number * 300))" >"/mnt/scratch/$number/numbers"
        rm -rf "/mnt/scratch/$((number - 3))"
        seq "$number" "$((number * 200))" | dd of=/mnt/new conv=fsync 2>/dev/null
        mv /mnt/new "/mnt/file$number"
        sync /mnt
        echo "synced=$number"
        [ $((number % 7)) = 0 ] && mount -o remount /mnt
    done
    umount /mnt
fi
poweroff -f
