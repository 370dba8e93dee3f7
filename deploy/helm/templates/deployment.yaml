{{- $values := .Values -}}
{{- $resources := deepCopy ($values.resources | default dict) -}}
{{- with $values.gpu.count -}}
  {{- $resources = mergeOverwrite $resources (dict "limits" (dict $values.gpu.resource .)) -}}
{{- end -}}
{{- $config := include "fuseline.config" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fuseline.name" . }}
  labels: {{- include "fuseline.labels" . | nindent 4 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  {{- /* Kubernetes refuses Recreate beside the default's rollingUpdate. */}}
  {{- $recreate := eq $values.strategy.type "Recreate" }}
  strategy: {{- ternary (pick $values.strategy "type") $values.strategy $recreate | toYaml | nindent 4 }}
  progressDeadlineSeconds: 1800 # A replica may have gigabytes to download.
  selector:
    matchLabels: {{- include "fuseline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "fuseline.selector" . | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "fuseline.pod" . | nindent 6 }}
      {{- with $values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add $values.drain.delay $values.drain.timeout 10 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "fuseline.selector" . | nindent 14 }}
      containers:
        - name: fuseline
          {{- include "fuseline.container" . | nindent 10 }}
          args:
            - serve
            - --config=/etc/fuseline/config/config.json
            - {{ print "--host=" $values.host | quote }}
            - --drain-delay={{ int $values.drain.delay }}
            - --drain-timeout={{ int $values.drain.timeout }}
            - --max-connection-age={{ int $values.maxConnectionAge }}
            {{- if $values.apiKey.secret }}
            - --api-key-file=/etc/fuseline/api-key/{{ $values.apiKey.key }}
            {{- end }}
            {{- if $values.tls.secret }}
            - --tls-cert=/etc/fuseline/tls/tls.crt
            - --tls-key=/etc/fuseline/tls/tls.key
            {{- end }}
            {{- if $values.tls.clientCa.secret }}
            - --tls-client-ca=/etc/fuseline/client-ca/{{ $values.tls.clientCa.key }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The metrics port needs neither key nor certificate, and /livez answers during download and load.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{- toYaml $resources | nindent 12 }}
          {{- $secrets := dict "api-key" $values.apiKey.secret "tls" $values.tls.secret "client-ca" $values.tls.clientCa.secret }}
          volumeMounts:
            - {name: config, mountPath: /etc/fuseline/config, readOnly: true}
            - {name: models, mountPath: /data, readOnly: {{ not (empty $values.cache.claim) }}}
            - {name: scratch, mountPath: /tmp}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/fuseline/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- with $values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "fuseline.name" . }}}
        - name: models
          {{- with $values.cache.claim }}
          persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: scratch
          emptyDir: {}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- with $values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
