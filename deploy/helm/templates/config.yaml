apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fuseline.name" . }}
  labels: {{- include "fuseline.labels" . | nindent 4 }}
data:
  config.json: | {{- include "fuseline.config" . | nindent 4 }}
