# docker compose -f compose.yaml -f compose.cpu.yaml up
services:
  outrider:
    image: outrider:cpu
    build:
      args:
        BUILD_IMAGE: debian:12-slim
        RUNTIME_IMAGE: debian:12-slim
        OUTRIDER_CUDA: "OFF"
        OUTRIDER_DEVICE: cpu
    deploy: !reset null
