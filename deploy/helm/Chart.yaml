apiVersion: v2
name: schedmon
description: Accounts for every thread's time on each node, and explains its waits
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [ebpf, scheduler, prometheus, latency]
