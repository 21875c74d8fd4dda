#!/usr/bin/env bash
# Fills the mock's folder, which is the working one, with a package for npm, pip and cargo.
set -euo pipefail

mkdir -p package registry.npmjs.org npm.corp.test
for host in registry.npmjs.org npm.corp.test; do
  [[ $host == npm.corp.test ]] && name=@acme/private || name=public
  echo "{\"name\":\"$name\",\"version\":\"1.0.0\"}" >package/package.json
  tar czf "$host/package.tgz" package
  version="{\"name\":\"$name\",\"version\":\"1.0.0\",\"dist\":{\"tarball\":\"https://$host/package.tgz\"}}"
  echo "{\"name\":\"$name\",\"dist-tags\":{\"latest\":\"1.0.0\"},\"versions\":{\"1.0.0\":$version}}" >"$host/${name/\//%2f}"
done

wheel=tiny-1.0-py3-none-any.whl
mkdir -p tiny-1.0.dist-info pypi.org/simple/tiny files.pythonhosted.org
printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' >tiny-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >tiny-1.0.dist-info/WHEEL
touch tiny-1.0.dist-info/RECORD tiny.py
python3 -m zipfile -c "files.pythonhosted.org/$wheel" tiny.py tiny-1.0.dist-info
echo "<a href=\"https://files.pythonhosted.org/$wheel\">$wheel</a>" >pypi.org/simple/tiny/index.html

crate=static.crates.io/crates/tiny/1.0.0/download
mkdir -p tiny-1.0.0/src index.crates.io/ti/ny "${crate%/*}"
printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' >tiny-1.0.0/Cargo.toml
touch tiny-1.0.0/src/lib.rs
tar czf "$crate" tiny-1.0.0
sum=$(sha256sum "$crate" | cut -d ' ' -f 1)
echo '{"dl":"https://static.crates.io/crates"}' >index.crates.io/config.json
echo "{\"name\":\"tiny\",\"vers\":\"1.0.0\",\"deps\":[],\"cksum\":\"$sum\",\"features\":{}}" >index.crates.io/ti/ny/tiny
