apiVersion: 1
providers:
  - name: fuseline
    type: file
    options: {path: /etc/grafana/dashboards}
