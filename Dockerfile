FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    DIMLENS_HOME=/workspace \
    NUMBA_CACHE_DIR=/var/cache/dimlens

RUN useradd --create-home --uid 1000 dimlens \
    && install -d -o dimlens -g dimlens -m 0700 "$DIMLENS_HOME" "$NUMBA_CACHE_DIR"

WORKDIR /src
# The pinned libraries come first, so that a change to dimlens does not install them again.
# Wheels only, which exist for amd64 and arm64: the base has no compiler.
COPY requirements.txt ./
RUN sed '/^-e /d' requirements.txt > pins.txt && pip install --only-binary :all: -r pins.txt

COPY pyproject.toml README.md __init__.py app.py py.typed ./
COPY assets assets
COPY cli cli
COPY components components
COPY core core
COPY pages pages
RUN pip install --no-deps .

USER 1000
WORKDIR /home/dimlens
RUN dimlens warm --large

# All that is written to, so that the root may be read-only. Numba will not even read a cache that it cannot write.
VOLUME ["/workspace", "/var/cache/dimlens", "/tmp"]
EXPOSE 8050
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8050); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]

# The server prints a link with its token, which is stored in /workspace.
CMD ["dimlens", "serve", "--host", "0.0.0.0", "--port", "8050", "--no-browser"]
