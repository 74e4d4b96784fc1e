# Fanfold with all its extras, at the versions in uv.lock. See docs/deploying.md.
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/fanfold UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --all-extras --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --all-extras --no-editable

FROM python:3.13-slim
RUN useradd --uid 1000 --create-home fanfold && install -d -o fanfold -m 700 /data
COPY --from=build /opt/fanfold /opt/fanfold
ENV PATH=/opt/fanfold/bin:$PATH FANFOLD_HOME=/data
# Kubernetes can tell that a user is not root only from a number.
USER 1000
WORKDIR /app
VOLUME /data
EXPOSE 7071
# Unlike urllib, http.client does not send the probe to a proxy that the environment names.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", \
    "import http.client; probe = http.client.HTTPConnection('127.0.0.1', 7071); probe.request('GET', '/api/ready'); exit(probe.getresponse().status != 200)"]
ENTRYPOINT ["fanfold"]
CMD ["serve", "--host", "0.0.0.0"]
