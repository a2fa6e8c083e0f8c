# For KServe, which downloads an InferenceService's storageUri to /mnt/models.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: poolserve
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: poolserve, version: "1", autoSelect: true}
  protocolVersions: [grpc-v2]
  containers:
    - name: kserve-container
      image: poolserve
      args: [--models=/mnt/models, --drain-delay=5]
      ports:
        - {name: h2c, containerPort: 8001, protocol: TCP}
      readinessProbe: {grpc: {port: 8001}}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
