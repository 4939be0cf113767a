# Gets the `process` sandbox, which needs Linux 6.7 on the node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels: &labels {app.kubernetes.io/name: upslope, app.kubernetes.io/component: worker}
spec:
  replicas: 2
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: upslope
          # Without a CPU limit, a worker would offer all of the node's CPUs. The 2 GB that it does not offer are its own.
          args: [worker, --cpus, "4", --memory-gb, "16", --monitor, "0.0.0.0:9464"]
          envFrom: [{secretRef: {name: worker-keys, optional: true}}]
          resources:
            requests: {cpu: "4", memory: 18G}
            limits: {memory: 18G}
