# docker compose -f compose.yaml -f compose.cpu.yaml up
services:
  outrider:
    image: outrider:cpu
    build:
      args:
        BUILD_IMAGE: debian:12-slim
        RUNTIME_IMAGE: debian:12-slim
        OUTRIDER_CUDA: "OFF"
    deploy: !reset null
