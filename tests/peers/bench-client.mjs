// The official client, for the benchmark. Each line of stdin is a turn: {url, token, method, params, seconds}.
// It prints the first result once it has connected. At the next line it starts, and then prints each latency in ms.

import { createInterface } from "node:readline";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
for await (const line of lines) {
  const { url, token, method, params, seconds } = JSON.parse(line);
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
  const client = new Client({ name: "bench", version: "1" });
  await client.connect(transport);
  const ask = () =>
    method === "tools/call" ? client.callTool(params) : client.readResource(params);
  console.log(JSON.stringify(await ask()));

  await lines.next();
  const latencies = [];
  for (const end = performance.now() + seconds * 1000; performance.now() < end;) {
    const sent = performance.now();
    if ((await ask()).isError) throw new Error("a call failed");
    latencies.push(performance.now() - sent);
  }
  console.log(JSON.stringify(latencies));

  await lines.next();
  await transport.terminateSession();
  await client.close();
}
