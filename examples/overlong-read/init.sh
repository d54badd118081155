#!/bin/sh
/bin/busybox --install -s /bin
greeter
poweroff -f
