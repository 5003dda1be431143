#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts, loads modules, runs /script and powers off.
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/bin CI=true SCHEDMON_TEST_GUEST=1
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
while read -r module; do insmod "/modules/$module.ko"; done </modules/order
stty -F /dev/ttyS1 raw
stty -F /dev/ttyS2 raw
dmesg -c >/dev/null
sh -e /script >/dev/ttyS1 2>&1
echo "guest script exited with $?"
# The console is quiet, and would show no warning.
dmesg
tar -C /out -cf - . >/dev/ttyS2
poweroff -f
