# export WARMLM_API_KEY=$(openssl rand -hex 16)
# docker compose -f docker/compose.yaml up cpu    (or: up cuda)
name: warmlm

x-server: &server
  command: ["serve", "${WARMLM_MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}"]
  # These come from the shell. Without a key, the server does not start.
  environment:
    WARMLM_API_KEY:
    HF_TOKEN:
  ports: ["127.0.0.1:8081:8081"]
  volumes: ["data:/data"]
  init: true
  restart: on-failure:3
  # Long enough to save cached prompts.
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  cpu:
    <<: *server
    image: warmlm:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile

  cuda:
    <<: *server
    image: warmlm:cuda
    profiles: [cuda]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BUILD_IMAGE: nvidia/cuda:12.8.1-devel-ubuntu24.04
        RUN_IMAGE: nvidia/cuda:12.8.1-runtime-ubuntu24.04
        # No GPU or driver is there during a build. These cover Turing to Blackwell.
        CMAKE_ARGS: >-
          -DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=75;80;86;89;90;120
          -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  data:
