# Merge this into prometheus.yml. For a Prometheus on another host, spamd's `http` listener must
# be reachable from that host, and list it in `allow`.
scrape_configs:
  - job_name: spamd
    static_configs:
      - targets: ["127.0.0.1:10180"]

rule_files:
  - spamd-alerts.yml
