# docs/kubernetes.md explains these. values.schema.json refuses a key that is not here.

# As in the config file: "[NAME=]MODEL[@REVISION]", or {model: ..., FLAG: VALUE}.
models:
  - sentence-transformers/all-MiniLM-L6-v2
# Other flags of `fuseline serve`, such as `precision: int8`.
settings:
  log-format: json
  max-buffered-bytes: 1GiB # For HTTP, and again for gRPC. The usual 2GiB would not fit in `resources`.
# Where the ports listen. "::" for a cluster with IPv6.
host: 0.0.0.0

# No image is published: build one, and load it into the nodes or push it to a registry of your own.
image:
  repository: fuseline
  tag: "" # By default "cuda" with a GPU, and "cpu" without.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Their names.

replicas: 2 # Unless `autoscaling` is enabled.
gpu:
  count: 0 # For each replica. Several take their batches from one queue.
  resource: nvidia.com/gpu
# The server starts a thread for each core of the limit, and without one for each core of the node.
resources:
  requests: {cpu: 2, memory: 4Gi}
  limits: {cpu: 2, memory: 4Gi}

# All in seconds.
drain:
  delay: 30 # A stopping replica serves on for this long, while balancers and connections leave it.
  timeout: 25 # Then accepted calls get this long.
# Clients then connect again, which takes them to new replicas and, if it is well under `drain.delay`, off
# stopping ones. 0 is for ever, which suits a proxy that balances by call.
maxConnectionAge: 20

strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
disruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  annotations: {}

# Each `secret` names a Secret in the release's namespace. An empty name turns the feature off.
apiKey:
  secret: ""
  key: api-key
tls:
  secret: "" # With tls.crt and tls.key.
  clientCa: # For mutual TLS: who must have signed a client's certificate.
    secret: ""
    key: ca.crt
hubToken: # For private and gated models.
  secret: ""
  key: token

cache:
  # A PersistentVolumeClaim that the replicas share read-only. Without one, each downloads for itself.
  claim: ""
  # A Job fills the claim with `fuseline download`, before each install and upgrade.
  download: true

monitoring:
  serviceMonitor: false # This and `alerts` need the Prometheus Operator.
  alerts: false
  labels: {} # For both: what your Prometheus selects them by.
  interval: 15s
  dashboard: false # A ConfigMap for Grafana's sidecar.
  dashboardLabels: {grafana_dashboard: "1"}

# Needs KEDA and `monitoring.serviceMonitor`.
autoscaling:
  enabled: false
  prometheus: "" # Its URL.
  authenticationRef: "" # A TriggerAuthentication, if Prometheus asks for credentials.
  queueSeconds: 0.05 # The mean time that a call should wait for a device.
  minReplicas: 2
  maxReplicas: 8
  # Queue time rises steeply near capacity and is near 0 below it, so it gives a direction but no distance.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60
      policies: [{type: Percent, value: 50, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 600}]

# These meet the "restricted" Pod Security Standard. 10001 is the image's user.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# As in a pod. All but the last three go to the download's Job too.
env: []
volumes: []
volumeMounts: []
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
podLabels: {}
podAnnotations: {}

# The name of the Service and the other objects. By default RELEASE-fuseline, or RELEASE if that holds "fuseline".
fullnameOverride: ""
