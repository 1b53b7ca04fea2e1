apiVersion: v1
kind: Service
metadata:
  name: firstword
spec:
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: admin, port: 9464, targetPort: admin}
