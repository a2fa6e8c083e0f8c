# One NVIDIA GPU for each pod. The cluster needs NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: poolserve
      spec:
        replicas: 2
        strategy:
          # A surge would wait for a spare GPU.
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: poolserve
                resources:
                  requests: {memory: 8Gi}
                  limits: {memory: 8Gi, nvidia.com/gpu: 1}
  # CPU use does not tell how busy a GPU is.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: poolserve
