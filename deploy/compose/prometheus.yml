global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fuseline # The alerts select this name.
    static_configs:
      - targets: ["fuseline:8002"]
