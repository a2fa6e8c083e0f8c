#!/usr/bin/env bash
# Builds deploy/Dockerfile as localhost/poolserve-test. Its two base images are stand-ins made here,
# so that this needs neither a container registry nor a container engine. Arguments go to buildah.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

image=localhost/poolserve-test

if ! buildah inspect --type image $image-build &>/dev/null; then
  micromamba=$(type -P micromamba) || {
    echo "this command needs micromamba: https://mamba.readthedocs.io" >&2
    exit 1
  }
  container=$(buildah from scratch)
  mmdebstrap --quiet --variant=minbase bookworm | tar -x -C "$(buildah mount "$container")"
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$container"
  buildah commit -q "$container" $image-base
  buildah copy -q "$container" "$micromamba" /usr/bin/
  buildah copy -q "$container" /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
  buildah commit -q --rm "$container" $image-build
fi

# Only Docker's format has a place for the health check.
buildah build --isolation chroot --format docker --layers --tag $image --file deploy/Dockerfile \
  --build-arg BASE_IMAGE=$image-base --build-arg BUILD_IMAGE=$image-build "$@" .
