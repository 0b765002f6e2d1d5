FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN make build VERSION=$VERSION

# llama.cpp's releases are built on Ubuntu. The first start installs the one for this machine in the volume.
FROM ubuntu:24.04
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl libgomp1 \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o ubuntu -g ubuntu /data
COPY --from=build /src/bin/warmkv /usr/local/bin/warmkv
USER ubuntu
ENV XDG_CACHE_HOME=/data \
    WARMKV_LISTEN=0.0.0.0:8640 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /data
EXPOSE 8640
HEALTHCHECK --start-period=30m CMD ["curl", "-fsS", "http://127.0.0.1:8640/health"]
ENTRYPOINT ["warmkv"]
CMD ["serve"]
