#!/bin/sh
# The guest's first process. `job=NAME` on the kernel's command line says what it does.
/bin/busybox mkdir -p /proc /dev /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev

case "${job:-story}" in
story)
    /bin/story
    for round in 1 2 3; do
        sha256sum /bin/busybox /bin/story >"/tmp/sums$round"
        echo 1 >/proc/$$/clear_refs
    done
    cat /tmp/sums3
    echo c >/proc/sysrq-trigger
    ;;
shell)
    # Job control needs a controlling terminal, which /dev/console can never be.
    setsid sh -c 'exec sh </dev/ttyS0 >/dev/ttyS0 2>&1'
    ;;
boot)
    echo booted
    ;;
esac
poweroff -f
