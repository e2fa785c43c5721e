#!/bin/sh
# numba reads a cache only where it could also write, and the root file system may be read-only.
set -eu
export NUMBA_CACHE_DIR="${TMPDIR:-/tmp}/millwatch-kernels"
mkdir -p "$NUMBA_CACHE_DIR"
cp -R /opt/millwatch/kernels/. "$NUMBA_CACHE_DIR"
exec millwatch "$@"
