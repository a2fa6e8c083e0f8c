# The rules expect the job to be called "poolserve". `namespace` keeps Kubernetes deployments apart.
groups:
  - name: poolserve.records
    rules:
      - record: job_status:poolserve_requests:rate5m
        expr: sum by (namespace, job, status) (rate(poolserve_requests_total[5m]))

      - record: job_status:poolserve_requests:ratio_rate5m
        expr: |
          job_status:poolserve_requests:rate5m
            / ignoring (status) group_left
          sum without (status) (job_status:poolserve_requests:rate5m)

      - record: job_op_device:poolserve_request_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, op, device, le) (
            rate(poolserve_request_duration_seconds_bucket[5m])))

      - record: job_stage:poolserve_stage_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, stage, le) (
            rate(poolserve_stage_duration_seconds_bucket[5m])))

  - name: poolserve.alerts
    rules:
      - alert: PoolserveDown
        expr: absent(up{job="poolserve"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of poolserve can be scraped.

      - alert: PoolserveReplicaDown
        expr: up{job="poolserve"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: PoolserveRestarting
        expr: changes(process_start_time_seconds{job="poolserve"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} restarted {{ $value }} times in 30 minutes."

      # A caller's own mistakes, such as INVALID_ARGUMENT, wake nobody.
      - alert: PoolserveFailing
        expr: |
          sum without (status) (
            job_status:poolserve_requests:ratio_rate5m{status=~"INTERNAL|UNKNOWN|DATA_LOSS"}) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail inside the server."

      - alert: PoolserveOverloaded
        expr: job_status:poolserve_requests:ratio_rate5m{status="UNAVAILABLE"} > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused as UNAVAILABLE."

      - alert: PoolserveQueueing
        expr: job_stage:poolserve_stage_duration_seconds:p99_5m{stage="queue"} > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 wait for a thread is {{ $value | humanizeDuration }}."

      # The server starts to refuse large messages at seven eighths.
      - alert: PoolserveMemoryHigh
        expr: |
          poolserve_anonymous_memory_bytes
            / ignoring (flag) poolserve_limit{flag="max-memory-bytes"} > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory."

      - alert: PoolserveResidentStoreFull
        expr: |
          poolserve_memory_bytes{use="resident_tensors"}
            / ignoring (use, flag) poolserve_limit{flag="max-resident-bytes"} > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The resident store of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."

      - alert: PoolserveDeviceDown
        expr: poolserve_device_set_aside == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost the device {{ $labels.device }}."
