image:
  # Required. Build deploy/Containerfile, and push it where the nodes can pull it.
  repository: ""
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One group a container or unit, of at most 80 series.
groupBy: [namespace, pod, container, unit]
groupHistograms: runqueue
maxGroups: 512
# A series for each CPU of each node.
cpuMetrics: false
# Each slow wait goes to the pod's log as a JSON line, with its kernel stack.
slowLog: true
# More flags for `schedmon serve`.
extraArgs: []
# Mounts the node's /sys/kernel/tracing read-only, which `--event` in extraArgs needs.
tracefs: false

# The folder on each node that keeps a day of history, in at most 256 MiB. When empty, the history
# is in memory and ends with the pod.
stateDir: /var/lib/schedmon

# The kubelet's folder of links to container logs. Only the links are read, never the logs.
kubeletLinks: /var/log/containers

web:
  # "[::]" on an IPv6 cluster.
  host: 0.0.0.0
  port: 10773
  # The page and the API are off unless one of these two names a Secret.
  # Its key `token` is the token.
  tokenSecret: ""
  # Its key `web.yml` is the --web.config.file, and its other keys are the files that this names.
  configSecret: ""
  # Whether that file turns TLS on, so that the probes and the PodMonitor use https.
  tls: false

# The kernel's record of each thread is charged to this container. The limit holds a node with
# 50,000 threads; add 4 MiB for each 1,000 more. Set no CPU limit: it would only delay scrapes.
resources:
  # On a full node the request is all that the daemon gets, and it must keep up with the switches.
  requests: {cpu: 100m, memory: 96Mi}
  limits: {memory: 256Mi}

securityContext:
  # Kubernetes gives added capabilities to uid 0 only.
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL], add: [BPF, PERFMON]}
  seccompProfile: {type: RuntimeDefault}
  # Where SELinux confines containers, as on RKE2, its policy denies them BPF. This type lifts that.
  # seLinuxOptions: {type: spc_t}

priorityClassName: system-node-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
affinity: {}
podAnnotations: {}
podLabels: {}
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%}

# For the Prometheus Operator. `labels` are those that your Prometheus selects by.
podMonitor:
  enabled: false
  labels: {}
  # More fields of the endpoint, such as metricRelabelings, basicAuth and tlsConfig. The dashboards
  # need an interval of a minute or less.
  endpoint: {interval: 30s}
prometheusRule:
  enabled: false
  labels: {}
  # Where you keep a copy of docs/runbook.md. Each alert then has a runbook_url.
  runbookUrl: ""

# Lets nothing out, and only these peers in. Without it, any pod can read the names of the node's
# pods in /metrics.
networkPolicy:
  enabled: true
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# A ConfigMap for Grafana's sidecar.
dashboards:
  enabled: false
  # The release's when empty.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}
