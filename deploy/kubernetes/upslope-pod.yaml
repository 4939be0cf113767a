# What the controller and both kinds of worker have in common, laid over each by kustomization.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: upslope
          image: upslope
          env:
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: upslope, key: POSTGRES_PASSWORD}}}
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: upslope, key: REDIS_PASSWORD}}}
            - {name: VLLM_API_KEY, valueFrom: {secretKeyRef: {name: upslope, key: VLLM_API_KEY}}}
            - {name: UPSLOPE_DATABASE_URL, value: "postgresql://upslope:$(POSTGRES_PASSWORD)@postgres/upslope"}
            - {name: UPSLOPE_BROKER_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0"}
          ports: [{name: monitor, containerPort: 9464}]
          startupProbe: {httpGet: {path: /metrics, port: monitor}, periodSeconds: 5, failureThreshold: 24}
          readinessProbe: {httpGet: {path: /health, port: monitor}, timeoutSeconds: 5}
          # Not /health: a restart while the database is away would lose the work that is waiting to be recorded.
          livenessProbe: {httpGet: {path: /metrics, port: monitor}, timeoutSeconds: 10, failureThreshold: 18}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/upslope}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
