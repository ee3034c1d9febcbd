# From the repository's root:  docker build -f docker/Dockerfile -t outrider .
# docker/compose.cpu.yaml has the arguments of the CPU variant.
ARG BUILD_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG RUNTIME_IMAGE=nvidia/cuda:13.0.1-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY scripts/lib/ scripts/lib/
COPY docker/build.sh docker/
RUN docker/build.sh tools
COPY . .
ARG OUTRIDER_CUDA=ON
# Ampere, Ada, Hopper, and Blackwell for data centres and for desktops.
ARG CUDA_ARCHITECTURES="80-real;89-real;90a-real;100-real;120-real"
ARG CMAKE_BUILD_PARALLEL_LEVEL
RUN docker/build.sh package -DOUTRIDER_CUDA="$OUTRIDER_CUDA" \
    -DCMAKE_CUDA_ARCHITECTURES="$CUDA_ARCHITECTURES"

FROM ${RUNTIME_IMAGE}
COPY --from=build /src/build/outrider_*.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /tmp/outrider_*.deb \
    && rm -rf /tmp/outrider_*.deb /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home outrider \
    && install --directory --owner outrider --group outrider /var/cache/outrider
USER 10001
# Without a usable GPU the server stops with the cause, and does not run on the CPU.
ARG OUTRIDER_DEVICE=cuda
ENV HF_HOME=/var/cache/outrider OUTRIDER_DEVICE=${OUTRIDER_DEVICE}
VOLUME /var/cache/outrider
EXPOSE 8000 50051
# The first start downloads the models.
HEALTHCHECK --interval=10s --timeout=10s --start-period=30m CMD ["outrider", "health"]
# Flags override a config file, so whichever is mounted, the server is where the image says.
ENTRYPOINT ["outrider", "serve", "--host", "0.0.0.0", "--http-port", "8000", "--grpc-port", "50051"]
CMD ["--config", "/etc/outrider/config.json"]
