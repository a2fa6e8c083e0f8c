# promtool test rules rules_test.yml. Each alert has one case that fires and one that must not.
rule_files: [rules.yml]

tests:
  - name: replicas go down one by one
    interval: 1m
    input_series:
      - {series: 'up{job="poolserve", instance="a"}', values: 1 0x30}
      - {series: 'up{job="poolserve", instance="b"}', values: 1x10 0x20}
      - {series: 'up{job="other", instance="c"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: PoolserveReplicaDown}
      - eval_time: 8m
        alertname: PoolserveReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: poolserve, instance: a}
            exp_annotations: {summary: a cannot be scraped.}
      - {eval_time: 8m, alertname: PoolserveDown}
      - eval_time: 14m
        alertname: PoolserveDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica of poolserve can be scraped.}

  - name: a crash loop, beside a single restart
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="poolserve", instance="a"}', values: 1 2 3 4x5}
      - {series: 'process_start_time_seconds{job="poolserve", instance="b"}', values: 1 2x7}
    alert_rule_test:
      - eval_time: 6m
        alertname: PoolserveRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: poolserve, instance: a}
            exp_annotations: {summary: a restarted 3 times in 30 minutes.}

  - name: only the server's own faults count
    interval: 1m
    input_series:
      - {series: 'poolserve_requests_total{namespace="sick", status="OK"}', values: 0+300x20}
      - {series: 'poolserve_requests_total{namespace="sick", status="INTERNAL"}', values: 0+60x20}
      - {series: 'poolserve_requests_total{namespace="sick", status="UNAVAILABLE"}', values: 0+120x20}
      - {series: 'poolserve_requests_total{namespace="misused", status="INVALID_ARGUMENT"}', values: 0+600x20}
      - {series: 'poolserve_requests_total{namespace="misused", status="UNAVAILABLE"}', values: 0+6x20}
      - {series: 'poolserve_requests_total{namespace="idle", status="UNAVAILABLE"}', values: 0x20}
    promql_expr_test:
      - eval_time: 10m
        expr: job_status:poolserve_requests:rate5m{status="OK"}
        exp_samples:
          - {labels: 'job_status:poolserve_requests:rate5m{namespace="sick", status="OK"}', value: 5}
    alert_rule_test:
      - eval_time: 15m
        alertname: PoolserveFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: sick}
            exp_annotations: {summary: 12.5% of requests fail inside the server.}
      - eval_time: 15m
        alertname: PoolserveOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, namespace: sick, status: UNAVAILABLE}
            exp_annotations: {summary: 25% of requests are refused as UNAVAILABLE.}

  - name: a long wait, beside long computing
    interval: 1m
    input_series:
      - {series: 'poolserve_stage_duration_seconds_bucket{job="a", stage="queue", le="0.1"}', values: 0x20}
      - {series: 'poolserve_stage_duration_seconds_bucket{job="a", stage="queue", le="0.2"}', values: 0+60x20}
      - {series: 'poolserve_stage_duration_seconds_bucket{job="a", stage="queue", le="+Inf"}', values: 0+60x20}
      - {series: 'poolserve_stage_duration_seconds_bucket{job="b", stage="compute", le="5"}', values: 0+60x20}
      - {series: 'poolserve_stage_duration_seconds_bucket{job="b", stage="compute", le="+Inf"}', values: 0+60x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: PoolserveQueueing
        exp_alerts:
          - exp_labels: {severity: warning, job: a, stage: queue}
            exp_annotations: {summary: The p99 wait for a thread is 199ms.}

  - name: the p99 joins the replicas
    interval: 1m
    input_series:
      - {series: 'poolserve_request_duration_seconds_bucket{instance="a", op="pool_max", le="1"}', values: 0+60x20}
      - {series: 'poolserve_request_duration_seconds_bucket{instance="a", op="pool_max", le="+Inf"}', values: 0+60x20}
      - {series: 'poolserve_request_duration_seconds_bucket{instance="b", op="pool_max", le="1"}', values: 0x20}
      - {series: 'poolserve_request_duration_seconds_bucket{instance="b", op="pool_max", le="+Inf"}', values: 0+60x20}
    promql_expr_test:
      - eval_time: 10m
        expr: job_op_device:poolserve_request_duration_seconds:p99_5m
        exp_samples:
          - {labels: 'job_op_device:poolserve_request_duration_seconds:p99_5m{op="pool_max"}', value: 1}

  - name: a replica in trouble, beside a sound one that has no resident store
    interval: 1m
    input_series:
      - {series: 'poolserve_limit{instance="a", flag="max-memory-bytes"}', values: 1000x20}
      - {series: 'poolserve_limit{instance="a", flag="max-resident-bytes"}', values: 500x20}
      - {series: 'poolserve_anonymous_memory_bytes{instance="a"}', values: 850x20}
      - {series: 'poolserve_memory_bytes{instance="a", use="resident_tensors"}', values: 475x20}
      - {series: 'poolserve_device_set_aside{instance="a", device="opencl:0"}', values: 0 1x19}
      - {series: 'poolserve_limit{instance="b", flag="max-memory-bytes"}', values: 1000x20}
      - {series: 'poolserve_limit{instance="b", flag="max-resident-bytes"}', values: 0x20}
      - {series: 'poolserve_anonymous_memory_bytes{instance="b"}', values: 700x20}
      - {series: 'poolserve_memory_bytes{instance="b", use="resident_tensors"}', values: 0x20}
      - {series: 'poolserve_device_set_aside{instance="b", device="opencl:0"}', values: 0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: PoolserveMemoryHigh
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a uses 85% of its memory.}
      - eval_time: 15m
        alertname: PoolserveResidentStoreFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The resident store of a is 95% full.}
      - eval_time: 15m
        alertname: PoolserveDeviceDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "opencl:0"}
            exp_annotations: {summary: "a has lost the device opencl:0."}
