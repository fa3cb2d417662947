# Two Sluice processes on one PostgreSQL. See docs/operation.md.
# Untested: `docker compose config` accepts this file, but it has never been started.
x-sluice: &sluice
  build: .
  # With no SLUICE_UPSTREAM, the demo is served.
  command: [serve, --demo]
  environment:
    SLUICE_STORE: postgres://sluice:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/sluice
    SLUICE_API_KEYS: ${SLUICE_API_KEYS:?set it to a key for clients to send}
    SLUICE_UPSTREAM: ${SLUICE_UPSTREAM:-}
    SLUICE_UPSTREAM_API_KEY: ${SLUICE_UPSTREAM_API_KEY:-}
    SLUICE_API: ${SLUICE_API:-}
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    postgres: { condition: service_healthy }
  # Reaps what MCP servers leave behind.
  init: true
  # Longer than limits.drain.
  stop_grace_period: 30s
  restart: unless-stopped

services:
  sluice-1:
    <<: *sluice
    ports: ["127.0.0.1:4100:4100"]
  sluice-2:
    <<: *sluice
    ports: ["127.0.0.1:4101:4100"]
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sluice
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that first sets up the database listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sluice]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
