apiVersion: v1
kind: Service
metadata:
  name: firstword
spec:
  sessionAffinity: ClientIP  # keeps each call on one replica; docs/reference/limits.md gives its limits
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: admin, port: 9464, targetPort: admin}
