{{- if .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "fuseline.name" . }}
  labels: {{- include "fuseline.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow # A replica that cannot start must not hold up a node's drain.
  selector:
    matchLabels: {{- include "fuseline.selector" . | nindent 6 }}
{{- end }}
