// Runs the conformance suite, which cannot send a token, through a forwarder that adds one.
// Usage, under `keystile run`: conformance.mjs TARGET OPTION...

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { fileURLToPath } from "node:url";

const [target, ...options] = process.argv.slice(2);
const { KEYSTILE_URL, KEYSTILE_TOKEN } = process.env;

const forwarder = createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${KEYSTILE_TOKEN}`];
  const onward = request(KEYSTILE_URL + incoming.url, { method: incoming.method, headers });
  onward.on("response", (response) => {
    outgoing.writeHead(response.statusCode, response.rawHeaders).flushHeaders();
    response.pipe(outgoing);
  });
  onward.on("error", () => outgoing.destroy());
  outgoing.on("close", () => outgoing.writableEnded || onward.destroy());
  incoming.pipe(onward);
}).listen(0, "127.0.0.1");
await once(forwarder, "listening");

const url = `http://127.0.0.1:${forwarder.address().port}/mcp/${target}`;
const suite = fileURLToPath(new URL("node_modules/.bin/conformance", import.meta.url));
const run = spawn(suite, ["server", "--url", url, ...options], { stdio: "inherit" });
const [status] = await once(run, "exit");
process.exit(status ?? 1);
