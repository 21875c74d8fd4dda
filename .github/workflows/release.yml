# A tag such as v0.2.0 builds and attests the archives and the image, and makes a draft release.
# Started by hand, it only builds them.
# Set the repository variable IMAGE to the image's full name, without a tag, in the site's own registry.
# This workflow has been linted, but it has never run.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The tag is the package's version
        if: github.event_name == 'push'
        run: test "v$(cargo pkgid --locked keystile | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - run: cargo install --locked cargo-deny@0.19.0 cargo-cyclonedx@0.5.10
      - run: cargo deny --locked check advisories licenses bans sources
      - run: cargo test --locked
      - run: cargo cyclonedx --format json --target all
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with: { name: sbom, path: keystile.cdx.json, if-no-files-found: error }

  archive:
    needs: check
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: .ci/archive dist
      - name: The archive's program starts
        run: |
          mkdir unpacked
          tar -xzf dist/*.tar.gz -C unpacked --strip-components 1
          unpacked/keystile --version
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with: { name: "archive-${{ matrix.os }}", path: dist, if-no-files-found: error }

  image:
    needs: archive
    runs-on: ubuntu-24.04
    permissions: { contents: read, packages: write, id-token: write, attestations: write }
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - run: docker build --tag keystile .
      - name: The image's program starts
        run: docker run --rm --network none keystile --version
      - id: push
        if: github.event_name == 'push'
        env:
          TOKEN: ${{ github.token }}
        run: |
          tag="${IMAGE:?set the repository variable IMAGE}:${GITHUB_REF_NAME#v}"
          docker tag keystile "$tag"
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$tag"
          name=$(docker inspect --format '{{index .RepoDigests 0}}' "$tag")
          echo "digest=${name#*@}" >>"$GITHUB_OUTPUT"
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        if: github.event_name == 'push'
        with:
          subject-name: ${{ vars.IMAGE }}
          subject-digest: ${{ steps.push.outputs.digest }}
          push-to-registry: true
          create-storage-record: false

  release:
    needs: [archive, image]
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    permissions: { contents: write, id-token: write, attestations: write }
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: { path: dist, merge-multiple: true }
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with: { subject-path: "dist/*.tar.gz, dist/*.cdx.json" }
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes "See CHANGELOG.md."
