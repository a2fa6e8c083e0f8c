global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: poolserve
    dns_sd_configs:
      - {names: [replicas], type: A, port: 8002, refresh_interval: 5s}
