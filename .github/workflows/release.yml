name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup update stable
      - run: packaging/wheels aarch64-apple-darwin x86_64-apple-darwin
      - uses: actions/upload-artifact@v4
        with:
          name: macos-wheels
          path: target/wheels

  packages:
    needs: macos
    runs-on: ubuntu-24.04
    # Debian 12 has a Chromium that is no snap. The checks make namespaces and mounts.
    container:
      image: rust:1-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: git config --global --add safe.directory '*'
      - name: The tag names the crate's version
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid | sed 's/.*[#@]//')"
      - uses: actions/download-artifact@v4
        with:
          name: macos-wheels
          path: target/wheels
      - run: packaging/build
      - run: packaging/check
      - name: Add the source and the Homebrew formula
        run: |
          source=orphan-reaper-${GITHUB_REF_NAME#v}.tar.gz
          home=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          git archive --prefix "${source%.tar.gz}/" --output "target/dist/$source" HEAD
          cd target/dist
          sed -e 1d -e "s|@HOMEPAGE@|$home|" -e "s|@URL@|$home/releases/download/$GITHUB_REF_NAME/$source|" \
            -e "s|@SHA256@|$(sha256sum "$source" | cut -d' ' -f1)|" ../../packaging/reaper.rb >reaper.rb
          sha256sum "$source" reaper.rb >>SHA256SUMS
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  publish:
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
