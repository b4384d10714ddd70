# Not run: this file has never been applied to a cluster.
# A pair on PostgreSQL, so the pods need no volumes. First:
#   kubectl create secret generic batonmq --from-literal=STORE_URL=postgresql://... \
#     --from-literal=APP_PASSWORD=... --from-literal=ADMIN_PASSWORD=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: batonmq
data:
  batonmq.toml: |
    name = "${POD_NAME}"
    listen = ["tcp://0.0.0.0:61616"]
    admin = "0.0.0.0:8161"
    admin_hosts = ["*.batonmq", "*.svc", "*.svc.cluster.local"]

    [store]
    url = "${STORE_URL}"

    [[users]]
    name = "app"
    password = "${APP_PASSWORD}"

    [[users]]
    name = "admin"
    password = "${ADMIN_PASSWORD}"
    groups = ["admins"]
---
# Clients use failover:(tcp://batonmq-0.batonmq:61616,tcp://batonmq-1.batonmq:61616).
apiVersion: v1
kind: Service
metadata:
  name: batonmq
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: batonmq
  ports:
    - { name: clients, port: 61616 }
    - { name: admin, port: 8161 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: batonmq
spec:
  serviceName: batonmq
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: batonmq
  template:
    metadata:
      labels:
        app: batonmq
    spec:
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: batonmq
      containers:
        - name: batonmq
          image: batonmq # As built from the Dockerfile and pushed to your registry.
          envFrom:
            - secretRef:
                name: batonmq
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - { name: clients, containerPort: 61616 }
            - { name: admin, containerPort: 8161 }
          # Not /health/master: a standby that is never ready would stall every rollout.
          readinessProbe:
            httpGet: { path: /health/live, port: admin }
          livenessProbe:
            httpGet: { path: /health/live, port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - { name: config, mountPath: /etc/batonmq, readOnly: true }
      volumes:
        - name: config
          configMap:
            name: batonmq
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: batonmq
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: batonmq
