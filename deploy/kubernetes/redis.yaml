apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app.kubernetes.io/name: redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redis}
spec:
  strategy: {type: Recreate} # Two at once would split the queues.
  selector: {matchLabels: {app.kubernetes.io/name: redis}}
  template:
    metadata: {labels: {app.kubernetes.io/name: redis}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: redis:7.4.9-bookworm
          # It saves nothing: a lost message is sent again from the database.
          args: [redis-server, --save, "", --requirepass, $(REDISCLI_AUTH)]
          env:
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: upslope, key: REDIS_PASSWORD}}}
          readinessProbe: {exec: {command: [redis-cli, -e, ping]}, timeoutSeconds: 5}
          livenessProbe: {exec: {command: [redis-cli, -e, ping]}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 128M}
            limits: {memory: 512M}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
