apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/name: poolserve}
resources:
  - autoscaler.yaml
  - deployment.yaml
  - disruption-budget.yaml
  - network-policy.yaml
  - service.yaml
  - token.yaml
