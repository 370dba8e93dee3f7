{{- if and .Values.cache.claim .Values.cache.download }}
# Helm waits for it before it changes anything else, so a model that cannot be had leaves the old replicas be.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "fuseline.name" . }}-download
  labels: {{- include "fuseline.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3 # Each try goes on from the last byte of the one before.
  template:
    metadata:
      labels:
        {{- include "fuseline.labels" . | nindent 8 }}
        app.kubernetes.io/component: download
    spec:
      {{- include "fuseline.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: download
          {{- include "fuseline.container" . | nindent 10 }}
          args:
            - download
            - --log-format=json
            {{- range .Values.models }}
            - {{ if kindIs "map" . }}{{ quote .model }}{{ else }}{{ quote . }}{{ end }}
            {{- end }}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: models, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: {{ quote .Values.cache.claim }}}
        - name: scratch
          emptyDir: {}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
