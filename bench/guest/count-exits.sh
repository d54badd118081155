#!/bin/sh
# Runs a VM on the lab's host. After each mark on its console come the host's uptime, KVM's counts,
# and the nanoseconds that the recorder's thread for the file has run.
writer=''

counters() {
    read -r uptime _ </proc/uptime
    printf '%s' "$uptime"
    for name in exits io_exits mmio_exits pf_taken irq_exits irq_window_exits halt_exits invlpg; do
        read -r count <"/sys/kernel/debug/kvm/$name"
        printf ' %s:%s' "$name" "$count"
    done
    [ "$writer" ] && read -r ns _ <"${writer%comm}schedstat" && printf ' writer:%s' "$ns"
}

echo "@start | $(counters)"
"$@" | while read -r line; do
    case $line in
    *@*)
        writer=${writer:-$(grep -sxl writer /proc/[0-9]*/task/*/comm)}
        echo "@$(echo "${line##*@}" | tr -d '\r') | $(counters)"
        ;;
    esac
done
