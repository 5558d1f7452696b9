# One image for every service of docker-compose.yml.
FROM python:3.13-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates curl git openssh-client redis-server socat tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 conway \
    && install -d -o conway -g conway -m 700 /backup /broker

# Optional: the checksum of Litestream's archive, if you would rather not trust the release's own list.
ARG LITESTREAM_SHA256=""
COPY deploy/install-litestream /src/deploy/
RUN /src/deploy/install-litestream /usr/local/bin

COPY . /src
RUN PIP_NO_CACHE_DIR=1 /src/deploy/install-conway python /opt/conway \
    && ln -s /opt/conway/bin/conway /usr/local/bin/conway \
    && install /src/deploy/docker/run /usr/local/bin/conway-container

USER 1000:1000
WORKDIR /home/conway
ENTRYPOINT ["conway-container"]
CMD ["conway", "up"]
