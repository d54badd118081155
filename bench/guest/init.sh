#!/bin/sh
# The benchmarks' first process. The kernel's command line has jobs=NAME:COUNT,... and rounds=N,
# and program=NAME if the jobs are not those of workloads.c.
/bin/busybox mkdir -p /proc /dev /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
echo "@boot $(cut -d ' ' -f 1 /proc/uptime)"
[ "${story:-}" ] && /bin/story
for _ in $(seq "${rounds:-1}"); do
    for job in $(echo "${jobs:-}" | tr , ' '); do
        "/bin/${program:-workloads}" "${job%:*}" "${job#*:}"
    done
done
poweroff -f
