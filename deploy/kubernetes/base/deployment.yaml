apiVersion: apps/v1
kind: Deployment
metadata:
  name: poolserve
spec:
  # Cluster DNS and gRPC clients each keep an answer for up to 30 s. They must have learnt of a new
  # pod before the last old one goes.
  minReadySeconds: 60
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: poolserve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: poolserve}
    spec:
      terminationGracePeriodSeconds: 35 # Longer than the drain's delay and timeout together.
      automountServiceAccountToken: false
      enableServiceLinks: false # Their POOLSERVE_* variables could be taken for flags.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: poolserve}
      containers:
        - name: poolserve
          image: poolserve
          imagePullPolicy: IfNotPresent
          env:
            - {name: POOLSERVE_TOKEN_FILE, value: /etc/poolserve/token/token}
            - {name: POOLSERVE_DRAIN_DELAY, value: "10"}
            - {name: POOLSERVE_DRAIN_TIMEOUT, value: "20"}
            # Clients look the Service up again when they reconnect, and so find new pods.
            - {name: POOLSERVE_MAX_CONNECTION_AGE, value: "30"}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
            - {name: health, containerPort: 8003}
          # The kubelet's gRPC probes cannot use TLS, and port 8003 never does.
          startupProbe: {grpc: {port: 8003}, periodSeconds: 1, failureThreshold: 120}
          readinessProbe: {grpc: {port: 8003}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {grpc: {port: 8003}, periodSeconds: 10, timeoutSeconds: 5}
          # The server takes its thread count and its memory budget from these limits.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/poolserve/token, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: token
          secret:
            secretName: poolserve-token
            items: [{key: token, path: token}]
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
