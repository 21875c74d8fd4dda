#!/usr/bin/env bash
# Everyday programs, as an agent's shell runs them. The argument names a new folder, and a branch.
set -euxo pipefail
mkdir "$1"
cd "$1"
# This machine's own settings may name a mirror.
export PIP_CONFIG_FILE=/dev/null NPM_CONFIG_GLOBALCONFIG=/dev/null

curl -fsS -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/user | grep mock
gh api user --jq .login | grep -x mock

git clone -q https://github.com/acme/web
git -C web commit -q --allow-empty -m "by git"
git -C web push -q origin "HEAD:refs/heads/agent/$1"

echo '{}' >package.json
npm install --no-audit --no-fund --prefer-online --@acme:registry=https://npm.corp.test public @acme/private
test -f node_modules/public/package.json -a -f node_modules/@acme/private/package.json

"$PYTHON" -m pip install -q --disable-pip-version-check --target site tiny
test -f site/tiny.py

"$CARGO" new -q --vcs none app
echo 'tiny = "1"' >>app/Cargo.toml
"$CARGO" fetch --manifest-path app/Cargo.toml

node --input-type=module -e '
  const headers = { authorization: "Bearer " + process.env.GH_TOKEN };
  console.log(await (await fetch("https://api.github.com/user", { headers })).text());
' | grep mock
"$PYTHON" "$SCRIPTS/sdks.py"
env
