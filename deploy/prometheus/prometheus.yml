global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: firstword  # FirstwordDown looks for this name
    static_configs:
      - targets: ["proxy:9464"]  # each replica's admin_listen, never a load balancer
