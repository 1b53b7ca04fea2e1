apiVersion: 1
providers:
  - name: firstword
    type: file
    options:
      path: /etc/grafana/dashboards
