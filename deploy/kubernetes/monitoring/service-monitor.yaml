apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: poolserve
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: poolserve}
  endpoints:
    - {port: metrics, interval: 15s}
