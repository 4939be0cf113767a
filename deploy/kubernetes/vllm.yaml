apiVersion: v1
kind: Service
metadata: {name: vllm}
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports: [{port: 8000}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: models}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 150Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vllm}
spec:
  strategy: {type: Recreate}
  progressDeadlineSeconds: 3600
  selector: {matchLabels: {app.kubernetes.io/name: vllm}}
  template:
    metadata: {labels: {app.kubernetes.io/name: vllm}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Or the Service would set VLLM_PORT, which vLLM reads.
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        runAsGroup: 0
        fsGroup: 0
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.35.0
          command: [vllm, serve, --config, /etc/vllm/vllm-server.yaml, --host, 0.0.0.0]
          env:
            - {name: VLLM_API_KEY, valueFrom: {secretKeyRef: {name: upslope, key: VLLM_API_KEY}}}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
          # The first start downloads the weights.
          startupProbe: {httpGet: {path: /health, port: 8000}, failureThreshold: 360}
          readinessProbe: {httpGet: {path: /health, port: 8000}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /health, port: 8000}, timeoutSeconds: 10, failureThreshold: 6}
          resources:
            requests: {cpu: "4", memory: 32G, nvidia.com/gpu: 1}
            limits: {memory: 96G, nvidia.com/gpu: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: models, mountPath: /home/vllm}
            - {name: config, mountPath: /etc/vllm}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models}}
        - {name: config, configMap: {name: vllm}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
