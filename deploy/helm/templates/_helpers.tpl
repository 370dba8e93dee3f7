{{/* Cut so that "-headless" and "-download" still fit in a name's 63 characters. */}}
{{- define "fuseline.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-fuseline") (contains "fuseline" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{/* The label `job` of this release's series. It is the only one that tells releases apart. */}}
{{- define "fuseline.job" -}}
{{ .Release.Namespace }}/{{ include "fuseline.name" . }}
{{- end -}}

{{/* It leaves out the download's pod, which has another component. */}}
{{- define "fuseline.selector" -}}
app.kubernetes.io/name: fuseline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end -}}

{{- define "fuseline.labels" -}}
app.kubernetes.io/name: fuseline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The server's config file. A device is always named, so that a missing GPU stops start-up. */}}
{{- define "fuseline.config" -}}
{{- $device := "cpu" -}}
{{- if .Values.gpu.count -}}
  {{- $device = print "cuda:" (until (int .Values.gpu.count) | join ",") -}}
{{- end -}}
{{- $config := dict "models" .Values.models "device" $device -}}
{{- range $flag, $value := .Values.settings -}}
  {{- $_ := set $config (replace "_" "-" $flag) $value -}}
{{- end -}}
{{- toPrettyJson $config -}}
{{- end -}}

{{/* What the server's pod and the download's share. */}}
{{- define "fuseline.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* And what their containers share. */}}
{{- define "fuseline.container" -}}
{{- $tag := .Values.image.tag | default (ternary "cpu" "cuda" (empty .Values.gpu.count)) -}}
image: {{ print .Values.image.repository ":" $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - {name: HF_HUB_CACHE, value: /data}
  - {name: XDG_CACHE_HOME, value: /tmp/cache}
  {{- with .Values.hubToken.secret }}
  - name: HF_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.hubToken.key }}}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
