#!/usr/bin/env bash
# Prints the Prometheus rules as a PrometheusRule, which Kustomize cannot make from a plain file.
set -euo pipefail

cat <<EOF
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: poolserve
spec:
EOF
sed 's/^./  &/' "$(dirname "${BASH_SOURCE[0]}")/../../prometheus/rules.yml"
