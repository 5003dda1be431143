# `cargo xtask deploy` writes this from the chart. Change it with a kustomize patch.
---
# Source: schedmon/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: schedmon
  namespace: "schedmon"
  labels:
    app.kubernetes.io/name: schedmon
    app.kubernetes.io/instance: "schedmon"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: schedmon
      app.kubernetes.io/instance: "schedmon"
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports: [{protocol: TCP, port: 10773}]

---
# Source: schedmon/templates/resourcequota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: schedmon
  namespace: "schedmon"
  labels:
    app.kubernetes.io/name: schedmon
    app.kubernetes.io/instance: "schedmon"
    app.kubernetes.io/version: "0.1.0"
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}

---
# Source: schedmon/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: schedmon
  namespace: "schedmon"
  labels:
    app.kubernetes.io/name: schedmon
    app.kubernetes.io/instance: "schedmon"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: schedmon
      app.kubernetes.io/instance: "schedmon"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  minReadySeconds: 5
  template:
    metadata:
      labels:
        app.kubernetes.io/name: schedmon
        app.kubernetes.io/instance: "schedmon"
    spec:
      # The kernel's task iterator shows only the reader's pid namespace.
      hostPID: true
      automountServiceAccountToken: false
      # A Service named schedmon would set SCHEDMON_* variables, which the daemon reads as flags.
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: schedmon
          image: "localhost/schedmon:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --web.listen-address=0.0.0.0:10773
            - --group-by=namespace,pod,container,unit
            - --group-histograms=runqueue
            - --max-groups=512
            - --disable-cpu-metrics
            - --state-dir=/var/lib/schedmon
            - --slow.log=-
            - --web.disable-ui
          ports:
            - name: metrics
              containerPort: 10773
          # The timeouts are long because a starved node is where schedmon is needed most.
          startupProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - BPF
              - PERFMON
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            # Only links, which name the pods. The logs that they point to are not mounted.
            - {name: kubelet-links, mountPath: /var/log/containers, readOnly: true}
            # For the socket, through which `kubectl exec` runs `schedmon why`.
            - {name: run, mountPath: /run/schedmon}
            - {name: state, mountPath: /var/lib/schedmon}
      volumes:
        - name: kubelet-links
          hostPath: {path: "/var/log/containers", type: Directory}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: state
          hostPath: {path: "/var/lib/schedmon", type: DirectoryOrCreate}
