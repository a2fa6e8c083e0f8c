# poolserve beside your own container, which reaches it at unix:/run/poolserve/shm.sock.
apiVersion: v1
kind: Pod
metadata:
  name: model-with-poolserve
spec:
  securityContext:
    # One user for both, who can then open the socket and the shared memory.
    runAsUser: 65532
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: poolserve
      image: poolserve
      restartPolicy: Always # A sidecar: ready before your container starts, and stopped after it.
      args: [--listen=127.0.0.1:8001, --shm-listen=unix:/run/poolserve/shm.sock]
      startupProbe: {grpc: {port: 8003}, periodSeconds: 1, failureThreshold: 120}
      livenessProbe: {grpc: {port: 8003}, timeoutSeconds: 5}
      resources:
        limits: {cpu: "2", memory: 2Gi}
      securityContext: &confined
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts: &shared
        - {name: socket, mountPath: /run/poolserve}
        - {name: shm, mountPath: /dev/shm}
  containers:
    - name: model
      image: your-model
      securityContext: *confined
      volumeMounts: *shared
  volumes:
    - name: socket
      emptyDir: {}
    - name: shm # In the place of the default /dev/shm, which holds 64 MB.
      emptyDir: {medium: Memory, sizeLimit: 1Gi}
