# One server and two workers, on Temporal and PostgreSQL. See docs/deploying.md.
name: fanfold

x-fanfold: &fanfold
  build: .
  init: true
  restart: unless-stopped
  # A worker gives its calls 20 seconds, and Docker's default would kill it after 10.
  stop_grace_period: 30s
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}
  environment:
    FANFOLD_ENGINE: temporal
    TEMPORAL_ADDRESS: temporal:7233
    FANFOLD_STORE: postgresql://fanfold@postgres/fanfold
    # Outside the URL, the password needs no escaping.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the database}

x-app: &app
  type: bind
  source: ${FANFOLD_APP:?name the folder of your app}
  target: /app
  read_only: true

services:
  serve:
    <<: *fanfold
    ports: ["127.0.0.1:7071:7071"]
    volumes: [*app, "keys:/data"]

  worker:
    <<: *fanfold
    # The image's health check asks this port.
    command: [worker, --port, "7071"]
    volumes: [*app]
    deploy: {replicas: 2}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: fanfold
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # While the image sets up a new database, it answers on its socket but not over TCP.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fanfold]
      interval: 5s
      start_period: 60s

  # Temporal's development server asks for no credentials, so its port must stay unpublished.
  temporal:
    image: temporalio/temporal:1.7.2
    restart: unless-stopped
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 5s
      start_period: 60s

volumes:
  keys:
  postgres:
  temporal:
