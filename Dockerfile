# The image of every service in docker-compose.yml.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends make openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home bigops \
    && install -d -o bigops /bigops
USER bigops
WORKDIR /bigops
ENV PIP_NO_CACHE_DIR=1 PATH=/bigops/.venv/bin:$PATH

# The libraries come first, so that a change of code does not install them again.
COPY requirements.lock ./
RUN python -m venv .venv && pip install --no-deps -r requirements.lock
COPY --chown=bigops . .
RUN make setup .venv/.extra-jupyter
