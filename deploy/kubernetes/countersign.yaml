# Two ingesters and three gates, beside a NATS cluster and a ClickHouse that you run.
# docs/clusters.md says how to make the two secrets. Build the image from the Dockerfile.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: audit-ingest
spec:
  serviceName: audit-ingest
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: audit-ingest}
  template:
    metadata:
      labels: {app: audit-ingest}
    spec:
      automountServiceAccountToken: false
      # Service links would add variables named COUNTERSIGN_*, which the commands read.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: audit-ingest
          image: countersign:local
          command: [audit-ingest, --inbox-listen, "off", --metrics-listen, ":8743"]
          env:
            # A folder inside the volume: the volume's root belongs to root, and a home must be private.
            - {name: COUNTERSIGN_HOME, value: /var/lib/countersign/home}
            - {name: COUNTERSIGN_NODE_FILE, value: /etc/countersign/node.json}
            - name: COUNTERSIGN_CLICKHOUSE
              valueFrom:
                secretKeyRef: {name: audit-ingest, key: clickhouse}
          ports:
            - {name: metrics, containerPort: 8743}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: home, mountPath: /var/lib/countersign}
            - {name: node, mountPath: /etc/countersign, readOnly: true}
      volumes:
        - name: node
          secret:
            secretName: audit-ingest
            items: [{key: node.json, path: node.json}]
  # Holds the seals, which outlive ClickHouse here and nowhere else.
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: audit-ingest
spec:
  clusterIP: None
  selector: {app: audit-ingest}
  ports:
    - {name: metrics, port: 8743}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gate
spec:
  serviceName: gate
  replicas: 3
  podManagementPolicy: Parallel
  # A journal is the only full copy of its authorization events outside ClickHouse.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {app: gate}
  template:
    metadata:
      labels: {app: gate}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Time for running calls to end and for the journal to be shipped.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gate
          image: countersign:local
          # Let only the gates reach the upstream: a call that goes around them is not recorded.
          command: [gate-node, serve, --listen, "0.0.0.0:8750", --plain-http, --allow-host, gate, --name, tools, --upstream, "http://tools:3001/mcp"]
          env:
            - {name: COUNTERSIGN_HOME, value: /var/lib/countersign/home}
            - {name: COUNTERSIGN_NODE_FILE, value: /etc/countersign/node.json}
          ports:
            - {name: http, containerPort: 8750}
          # Not /readyz: without the broker, a gate still serves levels 0 to 2.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: home, mountPath: /var/lib/countersign}
            - {name: node, mountPath: /etc/countersign, readOnly: true}
      volumes:
        - name: node
          secret: {secretName: gate}
  # Each replica's own journal: room for journal_limit, 1 GiB by default, and for the authorization chain.
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gate
spec:
  selector: {app: gate}
  # A token is good on any replica, but an MCP session lives on the one that began it.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8750}
