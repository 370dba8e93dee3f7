# Fuseline, Prometheus and Grafana on one machine; see docs/kubernetes.md. Every port is on loopback.
name: fuseline

services:
  fuseline:
    image: fuseline:cpu
    pull_policy: never # None is published.
    build: {context: ../.., target: cpu}
    command: [serve]
    environment:
      FUSELINE_MODELS: ${FUSELINE_MODELS:-sentence-transformers/all-MiniLM-L6-v2}
      # Passed on if they are set.
      FUSELINE_API_KEY:
      FUSELINE_PRECISION:
      HF_TOKEN:
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    volumes: ["models:/data"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # Past --drain-timeout.
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.13.1
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.3.1
    environment:
      # Whoever reaches it may look, and nobody can log in, so there is no password to keep.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fuseline.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/fuseline.yml:ro
      - ../helm/monitoring/dashboard.json:/etc/grafana/dashboards/fuseline.json:ro
    restart: unless-stopped

volumes:
  models:
  prometheus:
