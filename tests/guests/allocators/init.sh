#!/bin/sh
/bin/busybox --install -s /bin
mkdir /sys
mount -t sysfs sys /sys
mount -t tracefs trace /sys/kernel/tracing
insmod /hoard.ko
cd /sys/kernel/tracing || exit
echo 0 >tracing_on
echo counter >trace_clock
echo 0 >options/hash-ptr
for event in kmalloc kmem_cache_alloc kfree kmem_cache_free mm_page_alloc mm_page_free; do
    echo 1 >events/kmem/$event/enable
done
echo 1 >tracing_on
find /sys/module/hoard | cpio -o -Hnewc | wc -c
echo 0 >tracing_on
cat trace
poweroff -f
