{{- $tls := not (empty .Values.tls.secret) -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fuseline.name" . }}
  labels: {{- include "fuseline.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "fuseline.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: {{ ternary "https" "http" $tls }}}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: {{ ternary "https" "kubernetes.io/h2c" $tls }}}
---
# Resolves to every ready replica: for gRPC clients that balance by themselves, and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fuseline.name" . }}-headless
  labels:
    {{- include "fuseline.labels" . | nindent 4 }}
    app.kubernetes.io/component: server
spec:
  clusterIP: None
  selector: {{- include "fuseline.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: {{ ternary "https" "kubernetes.io/h2c" $tls }}}
    - {name: metrics, port: 8002, targetPort: metrics, appProtocol: http}
