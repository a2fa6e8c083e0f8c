# No default: the pods wait until this has a key `token`. Applying it again leaves that key alone.
apiVersion: v1
kind: Secret
metadata:
  name: poolserve-token
type: Opaque
