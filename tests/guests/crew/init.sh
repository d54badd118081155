#!/bin/sh
/bin/busybox mkdir -p /proc
/bin/busybox --install -s /bin
mount -t proc proc /proc
for name in second victim quitter; do
    ln /bin/crew /bin/$name
done
chooser
quitter abort
crew
poweroff -f
