# From the repository's root: docker build -f docker/Dockerfile -t warmlm .
# For CUDA, compose.yaml sets these three arguments.
ARG BUILD_IMAGE=ubuntu:24.04
ARG RUN_IMAGE=ubuntu:24.04

FROM ${BUILD_IMAGE} AS build
# By default the image is for processors like the one that builds it.
ARG CMAKE_ARGS=""
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential ca-certificates python3-venv
WORKDIR /source
# llama.cpp takes minutes to compile, so it has a layer that only a new version rebuilds.
COPY engines/warmlm_engines/llamacpp/install /installer/warmlm_engines/llamacpp/install
RUN python3 -m venv /opt/warmlm \
    && PYTHONPATH=/installer /opt/warmlm/bin/python -m warmlm_engines.llamacpp.install --compile
COPY constraints.txt pyproject.toml README.md LICENSE ./
COPY server server
COPY engines engines
RUN /opt/warmlm/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${RUN_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data warmlm
COPY --from=build /opt/warmlm /opt/warmlm
USER warmlm
WORKDIR /data
# The container's own loopback cannot be published. On any other address, warmlm needs a key.
ENV PATH=/opt/warmlm/bin:$PATH WARMLM_HOME=/data WARMLM_HOST=0.0.0.0
VOLUME /data
EXPOSE 8081
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/health')"]
ENTRYPOINT ["warmlm"]
CMD ["serve"]
