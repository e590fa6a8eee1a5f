# Countersign on one Docker host: docker compose up --build --wait
# docs/compose.md goes on from there.
name: countersign

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Docker's default driver never rotates.
  logging: {driver: local}

x-countersign: &countersign
  <<: *confined
  build: {context: ., target: countersign}
  user: "65532:65532"
  init: true

# Each service gets its own secrets, in a volume that only setup writes.
x-with-secrets: &with-secrets [sh, -aec, '. /run/secrets/env; exec "$$@"', sh]

x-health: &health {interval: 5s, timeout: 5s, retries: 5, start_period: 2m}

services:
  # Makes the passwords, the root key and each node's file on the first start, and then exits.
  setup:
    <<: *countersign
    command: [sh, /etc/countersign/setup.sh, /setup, "nats:4222", "clickhouse:9000"]
    network_mode: none
    volumes:
      - ./deploy/compose/setup.sh:/etc/countersign/setup.sh:ro
      - root-key:/var/lib/countersign
      - nats-data:/setup/nats-data
      - nats-secrets:/setup/nats
      - clickhouse-secrets:/setup/clickhouse
      - ingest-secrets:/setup/ingest
      - inbox-secrets:/setup/inbox
      - gate-secrets:/setup/gate
      - grafana-secrets:/setup/grafana
      - admin-secrets:/setup/admin

  nats:
    <<: *confined
    image: nats:2.15.3-alpine
    user: "65532:65532"
    entrypoint: *with-secrets
    command: [nats-server, --config, /etc/countersign/nats.conf]
    restart: unless-stopped
    networks: [broker]
    volumes:
      - ./deploy/compose/nats.conf:/etc/countersign/nats.conf:ro
      - ./deploy/nats/permissions.conf:/etc/countersign/permissions.conf:ro
      - nats-secrets:/run/secrets:ro,nocopy
      - nats-data:/data:nocopy
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]}

  clickhouse:
    <<: *confined
    image: clickhouse/clickhouse-server:26.7
    user: "101:101"
    environment:
      # The users come from setup, which also removes "default".
      CLICKHOUSE_SKIP_USER_SETUP: "1"
    restart: unless-stopped
    ulimits: {nofile: 262144}
    networks: [tables]
    volumes:
      - ./deploy/compose/clickhouse.xml:/etc/clickhouse-server/config.d/countersign.xml:ro
      - clickhouse-secrets:/etc/clickhouse-server/users.d:ro,nocopy
      - clickhouse-data:/var/lib/clickhouse
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:8123/ping"]}

  audit-ingest:
    <<: *countersign
    entrypoint: *with-secrets
    command: [audit-ingest, --nats-syncs, --metrics-listen, "0.0.0.0:8743", --inbox-listen, "off", --inbox-url, "http://localhost:8742"]
    environment:
      COUNTERSIGN_NODE_FILE: /run/secrets/node.json
      # These are passed on from your shell or from .env, if they are set.
      COUNTERSIGN_ALERTMANAGER:
      COUNTERSIGN_SLACK_WEBHOOK:
      COUNTERSIGN_WEBHOOK:
      COUNTERSIGN_WEBHOOK_SECRET:
      COUNTERSIGN_ALERTS_SLACK_WEBHOOK:
      COUNTERSIGN_ALERTS_WEBHOOK:
      COUNTERSIGN_ALERTS_WEBHOOK_SECRET:
      COUNTERSIGN_DECISIONS_WEBHOOK:
      COUNTERSIGN_DECISIONS_WEBHOOK_SECRET:
    restart: unless-stopped
    stop_grace_period: 30s
    networks: [broker, tables]
    ports: ["127.0.0.1:8743:8743"]
    volumes:
      - ingest-secrets:/run/secrets:ro,nocopy
      - ingest-home:/var/lib/countersign
    depends_on:
      nats: {condition: service_healthy}
      clickhouse: {condition: service_healthy}
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:8743/readyz"]}

  inbox:
    <<: *countersign
    command: [gate-node, inbox, --listen, "0.0.0.0:8742", --public-url, "http://localhost:8742"]
    environment:
      COUNTERSIGN_NODE_FILE: /run/secrets/node.json
    restart: unless-stopped
    networks: [broker]
    ports: ["127.0.0.1:8742:8742"]
    volumes:
      - inbox-secrets:/run/secrets:ro,nocopy
      - inbox-home:/var/lib/countersign
    depends_on:
      audit-ingest: {condition: service_healthy}
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:8742/healthz"]}

  # The agent's side. It holds a node's key and a NATS user that can't purge: no root key, no sealer's key, no way to ClickHouse.
  gate:
    <<: *countersign
    build: {context: ., target: gate}
    command: [gate-node, serve, --listen, "0.0.0.0:8750", --plain-http, --name, files, --config, /etc/countersign/policy.yaml, --, mcp-server-filesystem, /data]
    environment:
      COUNTERSIGN_NODE_FILE: /run/secrets/node.json
    restart: unless-stopped
    stop_grace_period: 40s
    networks: [broker]
    ports: ["127.0.0.1:8750:8750"]
    volumes:
      - ./deploy/compose/policy.yaml:/etc/countersign/policy.yaml:ro
      - gate-secrets:/run/secrets:ro,nocopy
      - gate-home:/var/lib/countersign
      - files:/data
    depends_on:
      audit-ingest: {condition: service_healthy}
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:8750/readyz"]}

  grafana:
    <<: *confined
    build: {context: ., target: grafana}
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/admin-password
      GF_SECURITY_SECRET_KEY__FILE: /run/secrets/secret-key
      GF_COUNTERSIGN_PASSWORD__FILE: /run/secrets/reader-password
      GF_COUNTERSIGN_ADDRESS: clickhouse:9000
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/countersign/security-operations.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    restart: unless-stopped
    networks: [tables]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana-secrets:/run/secrets:ro,nocopy
      - grafana-data:/var/lib/grafana
    depends_on:
      audit-ingest: {condition: service_healthy}
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]}

  # Changes the roster, and runs only when asked: docker compose run --rm admin gate-node approver add ana
  admin:
    <<: *countersign
    profiles: [admin]
    entrypoint: *with-secrets
    command: [gate-node, --help]
    networks: [broker]
    volumes:
      - admin-secrets:/run/secrets:ro,nocopy
      - root-key:/var/lib/countersign

networks:
  broker:
  tables:

volumes:
  root-key:
  nats-data:
  clickhouse-data:
  grafana-data:
  ingest-home:
  inbox-home:
  gate-home:
  files:
  nats-secrets:
  clickhouse-secrets:
  ingest-secrets:
  inbox-secrets:
  gate-secrets:
  grafana-secrets:
  admin-secrets:
