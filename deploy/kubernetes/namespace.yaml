apiVersion: v1
kind: Namespace
metadata:
  name: schedmon
  labels:
    # The container is not privileged, but the stricter levels forbid hostPID, hostPath and BPF.
    pod-security.kubernetes.io/enforce: privileged
