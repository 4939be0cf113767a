# From the repository's root: docker build -f deploy/Dockerfile -t upslope:0.1.0 .
# Any Debian or Ubuntu image will do, if its python3 is 3.11 or later and has venv.
ARG BASE=python:3.11.15-slim-bookworm

FROM ${BASE} AS build
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/upslope PATH=/opt/upslope/bin:$PATH
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/upslope \
    && pip install --no-cache-dir -c constraints.txt uv \
    && uv pip install -c constraints.txt -r pyproject.toml --extra cluster --extra docker
COPY . .
RUN uv pip install --no-deps .

FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/upslope upslope
COPY --from=build /opt/upslope /opt/upslope
ENV PATH=/opt/upslope/bin:$PATH UPSLOPE_HOME=/var/lib/upslope/home UPSLOPE_CACHE=/var/lib/upslope/cache
USER 10001:10001
WORKDIR /var/lib/upslope
# tini reaps orphans, and passes SIGTERM to Upslope alone: a trial that got it too would be recorded as a crash.
ENTRYPOINT ["tini", "--", "upslope"]
