# Only bubblewrap can be given a GPU. docs/cluster.md says what it needs of the node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-worker
  labels: &labels {app.kubernetes.io/name: upslope, app.kubernetes.io/component: gpu-worker}
spec:
  replicas: 1
  strategy: {type: Recreate} # There may be no spare GPU to roll onto.
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      hostUsers: false # An unmasked /proc is granted only in a user namespace.
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: upslope
          args: [worker, --cpus, "8", --memory-gb, "64", --monitor, "0.0.0.0:9464"]
          envFrom: [{secretRef: {name: worker-keys, optional: true}}]
          resources:
            requests: {cpu: "8", memory: 66G, nvidia.com/gpu: 1}
            limits: {memory: 66G, nvidia.com/gpu: 1}
          securityContext:
            procMount: Unmasked
            seccompProfile: {type: Localhost, localhostProfile: upslope.json}
            appArmorProfile: {type: Unconfined}
