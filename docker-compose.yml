# The lab: two instances behind nginx at http://127.0.0.1:8080, with Redis and Postgres.
# It has no tokens, so only nginx is published, and only on loopback.
name: stocklock

x-instance: &instance
  build: .
  environment:
    STOCKLOCK_LAB: "true"
    STOCKLOCK_ALLOW_ANONYMOUS: "true"
    STOCKLOCK_REDIS: redis://redis:6379
    STOCKLOCK_POSTGRES: postgres://stocklock:stocklock@postgres/stocklock
  depends_on:
    redis: { condition: service_healthy }
    postgres: { condition: service_healthy }
  restart: unless-stopped
  # An instance may take 15 s to finish its sales.
  stop_grace_period: 20s

services:
  instance-1: *instance
  instance-2: *instance

  nginx:
    image: nginx:1.31-alpine
    ports:
      - 127.0.0.1:${STOCKLOCK_PORT:-8080}:8080
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    # It resolves the instances' names only at startup, so it restarts with them.
    depends_on:
      instance-1: { condition: service_healthy, restart: true }
      instance-2: { condition: service_healthy, restart: true }
    restart: unless-stopped

  redis:
    image: redis:8.8-alpine
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes:
      - redis:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  postgres:
    image: postgres:18-alpine
    environment:
      POSTGRES_USER: stocklock
      POSTGRES_PASSWORD: stocklock
    volumes:
      # The image keeps its data in a subdirectory named after the major version.
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, which the temporary server of the first start does not offer.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=stocklock"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  redis:
  postgres:
