# From the repository's root: docker build -f deploy/Dockerfile -t poolserve .

ARG BUILD_IMAGE=mambaorg/micromamba:2.9.0-debian12-slim
ARG BASE_IMAGE=debian:12-slim

# conda-forge's libraries, because Debian's gRPC lacks several denial-of-service fixes.
FROM $BUILD_IMAGE AS build
# hadolint ignore=DL3002
USER 0
WORKDIR /src
COPY deploy/environment.yml deploy/
# The preset takes ar from the system, which here has none.
RUN micromamba create -q -y -p /src/build/conda-env -f deploy/environment.yml \
    && micromamba install -q -y -p /src/build/conda-env -c conda-forge binutils
ENV CONDA_PREFIX=/src/build/conda-env PATH=/src/build/conda-env/bin:$PATH
COPY . .
# hadolint ignore=SC2016
RUN cmake --preset conda -DPOOLSERVE_BUILD_TESTS=OFF -DCMAKE_BUILD_RPATH='$ORIGIN/../lib' \
    && cmake --build build/conda --target poolserve poolctl
RUN deploy/collect-runtime.sh build/conda-env /runtime build/conda/bin/poolserve build/conda/bin/poolctl

FROM $BASE_IMAGE
# NVIDIA's container toolkit mounts the OpenCL driver, but not the file that names it.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ocl-icd-libopencl1 \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd \
    && groupadd --gid 65532 poolserve \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /tmp --shell /usr/sbin/nologin poolserve
COPY --from=build /src/build/conda-env/ssl/cacert.pem /etc/ssl/certs/ca-certificates.crt
COPY --from=build /runtime /opt/poolserve
COPY LICENSE /opt/poolserve/licenses/poolserve/

LABEL org.opencontainers.image.title="poolserve" \
      org.opencontainers.image.description="Pooling and reduction of tensors over gRPC" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/opt/poolserve/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    POOLSERVE_LISTEN=:8001 \
    POOLSERVE_METRICS_LISTEN=:8002 \
    POOLSERVE_HEALTH_LISTEN=:8003
USER 65532:65532
EXPOSE 8001 8002 8003
# Without the environment, whose POOLSERVE_* and proxy variables poolctl would also read.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["env", "-i", "/opt/poolserve/bin/poolctl", "health", "--server", "127.0.0.1:8003"]
ENTRYPOINT ["poolserve"]
