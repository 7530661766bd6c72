# One image for the gateway and the workers. Build it from the repository's root.

FROM python:3.14-slim-bookworm AS install
# 1 adds PyTorch and the rest of what `keyblock encoder add` needs, which is several GB.
ARG NEURAL=0
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/keyblock \
    && /opt/keyblock/bin/pip install --only-binary :all: --constraint requirements.lock '.[heic]' \
    && if [ "$NEURAL" = 1 ]; then \
        /opt/keyblock/bin/pip install --only-binary :all: --constraint requirements-dev.lock '.[neural]'; \
    fi

FROM python:3.14-slim-bookworm
COPY --from=install /opt/keyblock /opt/keyblock
COPY --chmod=755 deploy/entrypoint.sh /opt/keyblock/entrypoint.sh
ENV PATH=/opt/keyblock/bin:$PATH
RUN NUMBA_CACHE_DIR=/opt/keyblock/kernels keyblock warm \
    && cat /proc/sys/kernel/random/uuid > /opt/keyblock/kernels/build \
    && chmod -R a+rX /opt/keyblock/kernels \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/keyblock keyblock \
    && install --directory --owner keyblock --group keyblock --mode 700 /var/lib/keyblock

# All writes go below one directory, so the root can be read-only.
ENV KEYBLOCK_VOLUME=/var/lib/keyblock
ENV HOME=/var/lib/keyblock
ENV KEYBLOCK_DATA=/var/lib/keyblock/data
ENV NUMBA_CACHE_DIR=/var/lib/keyblock/kernels
ENV TMPDIR=/var/lib/keyblock/tmp
USER 10001:10001
WORKDIR /var/lib/keyblock
VOLUME /var/lib/keyblock
EXPOSE 8000
ENTRYPOINT ["/opt/keyblock/entrypoint.sh"]
CMD ["keyblock", "serve", "--host", "0.0.0.0"]
