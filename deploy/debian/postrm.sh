#!/bin/sh
set -e
if [ "$1" = purge ] && command -v deb-systemd-helper >/dev/null; then
    deb-systemd-helper purge schedmon.service
fi
if [ "$1" = purge ]; then
    rm -rf "$DPKG_ROOT/var/lib/private/schedmon"
    [ ! -L "$DPKG_ROOT/var/lib/schedmon" ] || rm "$DPKG_ROOT/var/lib/schedmon"
fi
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi
