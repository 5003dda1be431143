#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

# A first install counts as enabled. An upgrade keeps the administrator's choice.
if deb-systemd-helper --quiet was-enabled schedmon.service; then
    deb-systemd-helper enable schedmon.service
else
    deb-systemd-helper update-state schedmon.service
fi
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    # The commands are of use even on a kernel that cannot run the daemon.
    deb-systemd-invoke restart schedmon.service || true
fi
