#!/bin/sh
# Prepare the container's own volume, then run the command.
set -eu

image_kernels="$(dirname "$0")/kernels"
volume="${KEYBLOCK_VOLUME:?this script is for the image, which sets it}"

# A killed process can leave many GB of temporary files.
rm -rf "$volume/tmp"
mkdir -p "$volume/tmp"

# Numba reads only a cache that it can write, so the image's is copied, again after each upgrade.
if ! cmp -s "$image_kernels/build" "$volume/kernels/build"; then
    rm -rf "$volume/kernels"
    cp -R "$image_kernels" "$volume/tmp/kernels"
    mv "$volume/tmp/kernels" "$volume/kernels"
fi

# On the builder's CPU this only loads the kernels. On another CPU it compiles them once, before serving.
keyblock warm

exec "$@"
