# docker compose run --rm test     the tests, on Spark in local mode
# docker compose run --rm demo     the demo
# docker compose up jupyter        JupyterLab; open the address with the token that it prints
# docker compose up -d master worker-1 worker-2     a standalone cluster
name: bigops

x-bigops: &bigops
  build: .
  init: true

x-worker: &worker
  <<: *bigops
  depends_on: [master]

services:
  test:
    <<: *bigops
    command: make test
    profiles: [once]

  demo:
    <<: *bigops
    command: make demo
    profiles: [once]

  jupyter:
    <<: *bigops
    # It listens on the container's own address. The host offers it on loopback only.
    command: jupyter lab notebooks --ip jupyter --port 8888 --no-browser
    ports: ["127.0.0.1:8888:8888"]

  master:
    <<: *bigops
    command: scripts/cluster master
    environment: { CLUSTER_HOST: master }
    ports: ["127.0.0.1:8080:8080"]

  worker-1:
    <<: *worker
    command: scripts/cluster worker 1
    environment: { CLUSTER_HOST: worker-1, CLUSTER_MASTER: master }

  worker-2:
    <<: *worker
    command: scripts/cluster worker 2
    environment: { CLUSTER_HOST: worker-2, CLUSTER_MASTER: master }
