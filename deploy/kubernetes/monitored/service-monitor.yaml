apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: firstword
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: firstword}
  endpoints:
    - {port: admin, interval: 15s}
