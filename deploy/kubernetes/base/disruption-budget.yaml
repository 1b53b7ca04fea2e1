apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: firstword
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: firstword}
