apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  labels: &labels {app.kubernetes.io/name: upslope, app.kubernetes.io/component: controller}
spec:
  replicas: 1
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: upslope
          args: [controller, --monitor, "0.0.0.0:9464"]
          envFrom: [{secretRef: {name: controller-keys, optional: true}}]
          resources:
            requests: {cpu: "1", memory: 2G}
            limits: {memory: 8G}
