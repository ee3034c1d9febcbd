global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: outrider
    static_configs:
      - targets: ["outrider:8000"]
