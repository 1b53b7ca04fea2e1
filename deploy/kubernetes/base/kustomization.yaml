apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
labels:
  - pairs: {app.kubernetes.io/name: firstword}
    includeSelectors: true
images:
  - {name: firstword, newTag: 0.1.0}  # add newName for your registry
configMapGenerator:
  - name: firstword
    files: [config.yaml]
