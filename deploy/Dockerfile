# Not run: this file has never been built.
# From the project's root: docker build -f deploy/Dockerfile -t batonmq .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml setup.py* constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/batonmq && /opt/batonmq/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/batonmq /opt/batonmq
RUN useradd --system --uid 10001 batonmq && install -d -o batonmq /var/lib/batonmq
ENV PATH=/opt/batonmq/bin:$PATH
USER 10001
WORKDIR /var/lib/batonmq
VOLUME /var/lib/batonmq
EXPOSE 61616 8161
ENTRYPOINT ["batonmq"]
CMD ["run", "/etc/batonmq/batonmq.toml"]
