# In this folder: docker compose up. See docs/deployment.md.
name: poolserve

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-poolserve: &poolserve
  <<: *confined
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true

x-server: &server
  <<: *poolserve
  command: [--models, /models]
  volumes: ["../examples/models:/models:ro"]
  tmpfs: [/tmp]
  mem_limit: 4g
  stop_grace_period: 25s  # Longer than --drain-timeout.
  networks:
    default:
      aliases: [replicas]  # Prometheus scrapes every address of this name.

services:
  poolserve:
    <<: *server
    ports: ["127.0.0.1:8001:8001"]

  poolserve-gpu:
    <<: *server
    profiles: [gpu]
    ports: ["127.0.0.1:8011:8001"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu, compute, utility]}

  load:
    <<: *poolserve
    profiles: [demo]
    entrypoint: [poolctl]
    command:
      - bench
      - --server=poolserve:8001
      - --model=sentence_embedding
      - x=float32:8,128,384
      - mask=int64:8,128
      - --concurrency=8
      - --rate=100
      - --duration=3600
    healthcheck:
      disable: true
    depends_on:
      poolserve:
        condition: service_healthy

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    read_only: true
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Visitors may view, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/poolserve.json
    volumes:
      - ./grafana/dashboard.json:/etc/grafana/dashboards/poolserve.json:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/poolserve.yml:ro
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/poolserve.yml:ro

volumes:
  prometheus:
