{{- /* Values that the schema lets through, but that cannot work. */ -}}
{{- $owners := dict
  "models" "set `models`"
  "host" "set `host`"
  "config" "the chart writes that file"
  "http-port" "the chart's ports are fixed" "grpc-port" "the chart's ports are fixed" "metrics-port" "the chart's ports are fixed"
  "drain-delay" "set `drain.delay`" "drain-timeout" "set `drain.timeout`"
  "max-connection-age" "set `maxConnectionAge`"
  "api-key" "name a Secret in `apiKey.secret`" "api-key-file" "name a Secret in `apiKey.secret`"
  "tls-cert" "name a Secret in `tls.secret`" "tls-key" "name a Secret in `tls.secret`"
  "tls-client-ca" "name a Secret in `tls.clientCa.secret`"
-}}
{{- range $flag, $_ := .Values.settings }}
  {{- with get $owners (replace "_" "-" $flag) }}
    {{- fail (printf "settings.%s cannot be used: %s" $flag .) }}
  {{- end }}
{{- end }}

{{- if and .Values.tls.clientCa.secret (not .Values.tls.secret) }}
  {{- fail "tls.clientCa.secret needs tls.secret, the server's own certificate" }}
{{- end }}

{{- with .Values.autoscaling }}
  {{- if and .enabled (not .prometheus) }}
    {{- fail "autoscaling needs autoscaling.prometheus, the URL of the Prometheus that scrapes this release" }}
  {{- end }}
  {{- if gt (int .minReplicas) (int .maxReplicas) }}
    {{- fail (printf "autoscaling.minReplicas is %v, which is more than maxReplicas, %v" .minReplicas .maxReplicas) }}
  {{- end }}
{{- end }}

{{- if and (or .Values.autoscaling.enabled .Values.monitoring.alerts) (not .Values.monitoring.serviceMonitor) }}
  {{- fail "autoscaling and monitoring.alerts read the series of monitoring.serviceMonitor; set that to true" }}
{{- end }}
