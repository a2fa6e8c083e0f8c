# The server opens no connection, so no egress is allowed. The kubelet's probes need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: poolserve
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: poolserve}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {poolserve-client: "true"}
      ports: [{port: grpc}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: metrics}]
