{{- $labels := include "fuseline.labels" . | fromYaml -}}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fuseline.name" . }}
  labels: {{- merge dict .Values.monitoring.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "fuseline.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "fuseline.job" . | quote }}}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fuseline.name" . }}
  labels: {{- merge dict .Values.monitoring.labels $labels | toYaml | nindent 4 }}
{{- $job := printf "job=%q" (include "fuseline.job" .) }}
spec: {{- .Files.Get "monitoring/alerts.yml" | replace `job="fuseline"` $job | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fuseline.name" . }}-grafana
  labels: {{- merge dict .Values.monitoring.dashboardLabels $labels | toYaml | nindent 4 }}
data:
  fuseline.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
