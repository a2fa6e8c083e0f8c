apiVersion: 1
providers:
  - name: poolserve
    type: file
    options:
      path: /etc/grafana/dashboards
