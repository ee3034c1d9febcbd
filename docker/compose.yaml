# docker compose up                         the server, on every GPU
# docker compose --profile monitoring up    with Prometheus and Grafana
# docs/deployment.md lists the variables.
name: outrider

services:
  outrider:
    image: outrider:cuda
    build:
      context: ..
      dockerfile: docker/Dockerfile
    ports:
      - ${OUTRIDER_BIND:-127.0.0.1}:8000:8000
      - ${OUTRIDER_BIND:-127.0.0.1}:50051:50051
    environment:
      - HF_TOKEN
      - OUTRIDER_API_KEY
      - NCCL_DEBUG
      - NCCL_GRAPH_REGISTER
      - NCCL_IB_DISABLE
      - NCCL_IB_HCA
      - NCCL_P2P_DISABLE
      - NCCL_P2P_LEVEL
      - NCCL_RUNTIME_CONNECT
      - NCCL_SHM_DISABLE
      - NCCL_SOCKET_IFNAME
    volumes:
      - models:/var/cache/outrider
      - type: bind
        source: ${OUTRIDER_CONFIG:-../configs/quickstart.json}
        target: /etc/outrider/config.json
        read_only: true
        bind:
          create_host_path: false # or a mistyped path becomes an empty folder
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    # NCCL's ranks share and pin memory, and Docker's default is 64 MB.
    shm_size: 2gb
    ulimits:
      memlock: -1
    # Longer than shutdown_timeout, so that draining is never cut short by SIGKILL.
    stop_grace_period: 45s
    # The server exits when a rank fails.
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.1
    ports:
      - 127.0.0.1:3000:3000
    # Anyone who reaches the port may look, and nobody can sign in.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outrider.json
    volumes:
      - ./monitoring/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/outrider.yaml:ro
      - ./monitoring/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/outrider.yaml:ro
      - ./monitoring/grafana/dashboard.json:/etc/grafana/dashboards/outrider.json:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  models:
  prometheus:
