#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu

# Elsewhere, the build itself names what it lacks, in that distribution's words.
grep -Eqs '^ID(_LIKE)?=.*debian' /etc/os-release || exit 0

missing=
for package; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

install="apt-get update; apt-get install -y --no-install-recommends$missing"
if [ "$(id -u)" = 0 ]; then
    DEBIAN_FRONTEND=noninteractive sh -c "$install"
elif ! command -v sudo >/dev/null || ! sudo DEBIAN_FRONTEND=noninteractive sh -c "$install"; then
    echo "Some packages are missing. Run this as root, and then make again:" >&2
    echo "  $install" >&2
    exit 1
fi
