# From the repository's root: docker build -f deploy/Dockerfile -t firstword:0.1.0 .
FROM python:3.12.11-slim-bookworm AS build
COPY pyproject.toml README.md /src/
COPY proxy /src/proxy
RUN python -m venv --without-pip /opt/firstword \
    && pip --python /opt/firstword/bin/python install --no-cache-dir '/src[otlp,postgres,prices]'

FROM python:3.12.11-slim-bookworm
COPY --from=build /opt/firstword /opt/firstword
COPY deploy/config.yaml /etc/firstword/config.yaml
# A new named volume takes this folder's owner. With a read-only root, it is the only place to write.
RUN install -d -o 65532 -g 65532 -m 700 /var/lib/firstword
VOLUME /var/lib/firstword
ENV PATH=/opt/firstword/bin:$PATH SQLITE_TMPDIR=/var/lib/firstword
USER 65532:65532
EXPOSE 8080 9464
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:9464'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["firstword"]
CMD ["serve", "--config", "/etc/firstword/config.yaml"]
