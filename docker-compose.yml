# `make up` writes the secrets to .env and starts this. The manual lists the other variables.
name: keyblock

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 20m, max-file: "5" }

x-keyblock: &keyblock
  <<: *service
  image: ${KEYBLOCK_IMAGE:-keyblock:local}
  init: true
  read_only: true
  cap_drop: [ALL]
  # The volume is anonymous, so each container has its own.
  # It holds caches and the temporary directory, which can hold uploads of many GB.
  volumes: [/var/lib/keyblock]
  # Requests and steps get 20 s to finish.
  stop_grace_period: 30s
  depends_on:
    redis: { condition: service_healthy }
    minio: { condition: service_healthy }

x-settings: &settings
  KEYBLOCK_REDIS_URL: redis://:${REDIS_PASSWORD:?run python3 deploy/make_secrets.py}@redis:6379/0
  KEYBLOCK_S3_URL: http://minio:9000/keyblock
  KEYBLOCK_S3_ACCESS_KEY: ${MINIO_ROOT_USER:?run python3 deploy/make_secrets.py}
  KEYBLOCK_S3_SECRET_KEY: ${MINIO_ROOT_PASSWORD:?run python3 deploy/make_secrets.py}
  KEYBLOCK_GRACE_SECONDS: ${KEYBLOCK_GRACE_SECONDS:-}
  KEYBLOCK_PURGE_HOURS: ${KEYBLOCK_PURGE_HOURS:-}
  KEYBLOCK_REDIS_PREFIX: ${KEYBLOCK_REDIS_PREFIX:-}
  KEYBLOCK_S3_REGION: ${KEYBLOCK_S3_REGION:-}
  KEYBLOCK_RETENTION_DAYS: ${KEYBLOCK_RETENTION_DAYS:-}
  KEYBLOCK_STEP_TIMEOUT_SECONDS: ${KEYBLOCK_STEP_TIMEOUT_SECONDS:-}
  # A variable without a value is passed only if the shell or .env sets it. An empty HF_ENDPOINT breaks downloads.
  HF_ENDPOINT:
  HF_HUB_DOWNLOAD_TIMEOUT:
  HF_HUB_ETAG_TIMEOUT:
  HF_HUB_OFFLINE:
  HF_TOKEN:

x-required-token: ${KEYBLOCK_TOKEN:?run python3 deploy/make_secrets.py}

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  # On another CPU than the builder's, a first start compiles the kernels.
  start_period: 5m

services:
  gateway:
    <<: *keyblock
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        NEURAL: ${KEYBLOCK_NEURAL:-0}
    command: [keyblock, serve, --host, 0.0.0.0, --port, "8000"]
    # The tokens are read from the file itself. Interpolation would prefer the shell's, where a client's old token
    # stays exported after a rotation.
    env_file: .env
    mem_limit: ${GATEWAY_MEMORY:-4g}
    environment: *settings
    ports: ["${KEYBLOCK_ADDRESS:-127.0.0.1}:${KEYBLOCK_PORT:-8000}:8000"]
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - from urllib.request import *; build_opener(ProxyHandler({})).open("http://127.0.0.1:8000/healthz")

  worker:
    <<: *keyblock
    # The worker uses the gateway's image, which is built or pulled once.
    pull_policy: never
    command: [keyblock, worker, --concurrency, "${KEYBLOCK_CONCURRENCY:-2}"]
    environment: *settings
    # Preparing the largest built-in encoder needs about 7 GB.
    mem_limit: ${WORKER_MEMORY:-10g}
    deploy:
      replicas: ${KEYBLOCK_WORKERS:-2}
    healthcheck:
      <<: *checks
      # A worker touches this file while Redis answers and all its pools can take tasks.
      test: [CMD-SHELL, 'find "$$KEYBLOCK_DATA/heartbeat" -newermt "10 seconds ago" | grep -q .']

  redis:
    <<: *service
    image: ${REDIS_IMAGE:-redis:7.2-alpine}
    user: redis
    mem_limit: ${REDIS_MEMORY:-2g}
    read_only: true
    cap_drop: [ALL]
    # Redis holds no durable data, so persistence is off, and a full disk cannot stop it.
    command:
      - redis-server
      - --bind
      - 0.0.0.0
      - --port
      - "6379"
      - --save
      - ""
      - --requirepass
      - ${REDIS_PASSWORD:?run python3 deploy/make_secrets.py}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run python3 deploy/make_secrets.py}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      start_period: 30s

  minio:
    <<: *service
    # The default is a maintained fork, as MinIO's own images have been withdrawn.
    image: ${MINIO_IMAGE:-pgsty/silo:RELEASE.2026-11-12T00-00-00Z}
    command: [server, /data, --address, "0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?run python3 deploy/make_secrets.py}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?run python3 deploy/make_secrets.py}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    mem_limit: ${MINIO_MEMORY:-4g}
    volumes: ["store:/data"]
    stop_grace_period: 30s
    healthcheck:
      <<: *checks
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:9000/minio/health/cluster"]
      start_period: 1m

volumes:
  redis:
  # This volume holds every collection. `docker compose down --volumes` deletes it.
  store:
