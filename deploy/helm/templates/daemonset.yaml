{{- $web := .Values.web }}
{{- if and $web.tls (not $web.configSecret) }}
{{- fail "web.tls needs web.configSecret, the Secret that holds the certificate" }}
{{- end }}
{{- $repository := required "set image.repository to the image that you built from deploy/Containerfile" .Values.image.repository }}
{{- $scheme := $web.tls | ternary "HTTPS" "HTTP" -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "schedmon.metadata" (list . dict) }}
spec:
  selector:
    matchLabels: {{- include "schedmon.selector" . | nindent 6 }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  minReadySeconds: 5
  template:
    metadata:
      labels:
        {{- include "schedmon.selector" . | nindent 8 }}
        {{- range $key, $value := .Values.podLabels }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The kernel's task iterator shows only the reader's pid namespace.
      hostPID: true
      automountServiceAccountToken: false
      # A Service named schedmon would set SCHEDMON_* variables, which the daemon reads as flags.
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: schedmon
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --web.listen-address={{ $web.host }}:{{ $web.port }}
            - --group-by={{ join "," .Values.groupBy }}
            - --group-histograms={{ .Values.groupHistograms }}
            - --max-groups={{ int .Values.maxGroups }}
            {{- if not .Values.cpuMetrics }}
            - --disable-cpu-metrics
            {{- end }}
            {{- if .Values.stateDir }}
            - --state-dir=/var/lib/schedmon
            {{- end }}
            {{- if .Values.slowLog }}
            - --slow.log=-
            {{- end }}
            {{- if $web.tokenSecret }}
            - --web.token-file=/etc/schedmon/token/token
            {{- end }}
            {{- if $web.configSecret }}
            - --web.config.file=/etc/schedmon/web/web.yml
            {{- end }}
            {{- if not (or $web.tokenSecret $web.configSecret) }}
            - --web.disable-ui
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $web.port }}
          # The timeouts are long because a starved node is where schedmon is needed most.
          startupProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            # Only links, which name the pods. The logs that they point to are not mounted.
            - {name: kubelet-links, mountPath: /var/log/containers, readOnly: true}
            # For the socket, through which `kubectl exec` runs `schedmon why`.
            - {name: run, mountPath: /run/schedmon}
            {{- if .Values.stateDir }}
            - {name: state, mountPath: /var/lib/schedmon}
            {{- end }}
            {{- if .Values.tracefs }}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            {{- end }}
            {{- if $web.tokenSecret }}
            - {name: token, mountPath: /etc/schedmon/token, readOnly: true}
            {{- end }}
            {{- if $web.configSecret }}
            - {name: web, mountPath: /etc/schedmon/web, readOnly: true}
            {{- end }}
      volumes:
        - name: kubelet-links
          hostPath: {path: {{ quote .Values.kubeletLinks }}, type: Directory}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- with .Values.stateDir }}
        - name: state
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if .Values.tracefs }}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        {{- end }}
        {{- with $web.tokenSecret }}
        - name: token
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        {{- end }}
        {{- with $web.configSecret }}
        - name: web
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        {{- end }}
