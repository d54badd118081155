#!/bin/sh
/bin/protect "$changes"
/bin/busybox poweroff -f
