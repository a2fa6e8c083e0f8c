# Serves TLS with the certificate in the Secret poolserve-tls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: poolserve
      spec:
        template:
          spec:
            containers:
              - name: poolserve
                env:
                  - {name: POOLSERVE_TLS_CERT, value: /etc/poolserve/tls/tls.crt}
                  - {name: POOLSERVE_TLS_KEY, value: /etc/poolserve/tls/tls.key}
                volumeMounts:
                  - {name: tls, mountPath: /etc/poolserve/tls, readOnly: true}
            volumes:
              - name: tls
                secret: {secretName: poolserve-tls}
