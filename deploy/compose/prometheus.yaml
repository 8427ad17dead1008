global:
  scrape_interval: 5s

scrape_configs:
  - job_name: tokenstorm
    static_configs:
      - targets: ["coordinator:9464"]
