#!/bin/sh
/bin/busybox --install -s /bin
mkdir /proc
mount -t proc proc /proc
/bin/phases
poweroff -f
