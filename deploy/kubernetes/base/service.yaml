# Headless, so that clients see every pod. A cluster IP would send all of a client's calls to one.
apiVersion: v1
kind: Service
metadata:
  name: poolserve
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: poolserve}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
