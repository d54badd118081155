#!/bin/sh
# shellcheck disable=SC2154 # the kernel passes it on from its command line
/bin/protect "$changes"
/bin/busybox poweroff -f
