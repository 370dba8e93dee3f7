# Lets an InferenceService in the same namespace say `runtime: fuseline`; see docs/kubernetes.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: fuseline
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    # KServe's own runtime for this format serves models that Fuseline does not, so that stays the default.
    - {name: huggingface, version: "1", autoSelect: false}
  protocolVersions: [grpc-v2]
  containers:
    - name: kserve-container
      image: fuseline:cpu # None is published: name the one that you built.
      imagePullPolicy: IfNotPresent
      args:
        - serve
        - "{{.Name}}=/mnt/models"
        - --host=0.0.0.0
        # Knative allows a container one port. This one answers gRPC, HTTP, probes and scrapes.
        - --http-port=8080
        - --grpc-port=none
        - --metrics-port=none
      # As variables, so that an InferenceService's own flags or variables win.
      env:
        - {name: FUSELINE_LOG_FORMAT, value: json}
        # Together under the 30 seconds that Kubernetes gives a pod by default.
        - {name: FUSELINE_DRAIN_DELAY, value: "5"}
        - {name: FUSELINE_DRAIN_TIMEOUT, value: "20"}
        - {name: FUSELINE_MAX_BUFFERED_BYTES, value: 1GiB} # To fit the memory limit.
        - {name: XDG_CACHE_HOME, value: /tmp/cache}
      ports:
        - {name: h2c, containerPort: 8080, protocol: TCP}
      startupProbe:
        httpGet: {path: /livez, port: 8080}
        periodSeconds: 1
        failureThreshold: 120
      livenessProbe:
        httpGet: {path: /livez, port: 8080}
        periodSeconds: 10
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 2
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
  volumes:
    - {name: scratch, emptyDir: {}}
