#!/bin/sh
# The first process of the lab's host. The serial ports carry, in order: the console, the command's
# standard output, its standard error, and its status once the shared disk is whole.

export PATH=/lab/python/bin:/bin HOME=/root
kvm='' load_module='' share='' share_alias='' lost_and_found='' folder='' command=''
# shellcheck source=/dev/null
. /lab/job

# A reset ends either emulator.
fail() {
    echo "lab: $*"
    reboot -nf
}

# Mounts the first IDE channel's disk $1, which appears some time after its driver.
mount_disk() {
    mkdir -p "$3"
    until disk=$(ls "/sys/bus/scsi/devices/0:0:$1:0/block" 2>/dev/null) && [ -b "/dev/$disk" ] &&
        [ "$(cat "/sys/block/$disk/size")" != 0 ]; do
        sleep 0.02
    done
    mount -t ext4 -o "$2" "/dev/$disk" "$3" || fail "cannot mount $3"
}

mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t debugfs debug /sys/kernel/debug
mount -t tracefs trace /sys/kernel/tracing
mkdir /dev/shm /dev/pts /sys/fs/cgroup/command
mount -t devpts pts /dev/pts
chmod 1777 /tmp /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up

modprobe -a ata_piix sd_mod || fail "cannot load the disk drivers"
# shellcheck disable=SC2086 # a module and its parameters
modprobe $kvm || fail "cannot load $kvm"
mount_disk 0 ro /lab/python
if [ "$share" ]; then
    mount_disk 1 noatime,nobarrier "$share"
    [ "$lost_and_found" ] || rmdir "$share/lost+found"
    # The user may have named the folder through a link.
    if [ ! -e "$share_alias" ]; then
        mkdir -p "${share_alias%/*}/"
        ln -s "$share" "$share_alias"
    fi
fi
dmesg -n 7
echo "lab: Linux $(uname -r) is up, with $kvm"
if [ "$load_module" ]; then
    insmod /lab/backwalk.ko || fail "backwalk.ko does not load"
fi

# Pipes, so that the command does not take its output for a terminal. Closing a port drains it.
mkfifo /lab/1 /lab/2
for port in 1 2; do
    (stty raw -echo 115200 <&1 && exec cat) <"/lab/$port" >"/dev/ttyS$port" &
done
(
    echo 0 >/sys/fs/cgroup/command/cgroup.procs
    cd "$folder" || exit
    eval "set -- $command"
    exec setsid sh -c 'exec "$@"' lab "$@"
) </dev/null >/lab/1 2>/lab/2
status=$?
echo "lab: the command ended with status $status"
echo 1 >/sys/fs/cgroup/command/cgroup.kill
wait

if [ "$share" ]; then
    # Unlike unmounting, this works whatever still holds a file, or was mounted inside.
    fsfreeze --freeze "$share" || fail "cannot write $share back"
fi
dmesg -n 1
echo "$status" >/dev/ttyS3
reboot -nf
