{{- if .Values.autoscaling.enabled }}
{{- $series := printf `{job=%q, method!~"tokenize|decode"}` (include "fuseline.job" .) }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "fuseline.name" . }}
  labels: {{- include "fuseline.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "fuseline.name" . }}
  {{- with .Values.autoscaling }}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- toYaml .behavior | nindent 8 }}
  triggers:
    - type: prometheus
      metricType: Value # The query is a mean already, so it is not to be divided by the replicas.
      {{- with .authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
      metadata:
        serverAddress: {{ quote .prometheus }}
        threshold: {{ quote .queueSeconds }}
        # With no calls it is 0. With no scrapes it is empty, which must hold the replicas rather than count as 0.
        ignoreNullValues: "false"
        query: |
          sum(rate(fuseline_queue_duration_seconds_sum{{ $series }}[2m]))
            / clamp_min(sum(rate(fuseline_queue_duration_seconds_count{{ $series }}[2m])), 1e-9)
  {{- end }}
{{- end }}
