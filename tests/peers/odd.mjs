// A server with one tool, `echo`, and one oddity of the kinds that real servers have.
// Usage: odd.mjs ODDITY serves stdio. With none, it prints a URL, and serves each at /mcp/ODDITY.

import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { text as textOf } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const line = (message) => JSON.stringify({ jsonrpc: "2.0", ...message });

function resultOf(oddity, { method, params }) {
  const when = (name, value) => (oddity === name ? value : undefined);
  const tool = {
    name: "echo",
    inputSchema: { type: "object" },
    description: when("long-description", "word ".repeat(20000)),
  };
  return {
    initialize: {
      protocolVersion: when("first-version", "2024-11-05") ?? "2025-06-18",
      capabilities: {
        tools: {},
        ...when("promises-too-much", { prompts: {}, resources: {}, logging: {} }),
      },
      serverInfo: { name: "odd", version: when("empty-version", "") ?? "1" },
    },
    ping: {},
    "tools/list":
      oddity === "empty-first-page" && !params?.cursor
        ? { tools: [], nextCursor: "2" }
        : {
            tools: [tool, ...(when("spaced-tool-name", [{ ...tool, name: "say it/loud" }]) ?? [])],
            nextCursor: when("empty-cursor", ""),
          },
    "tools/call": {
      content: [{ type: "text", text: "ok" }],
      vendor: when("extra-members", { cost: 1e300 }),
    },
  }[method];
}

function answerTo(oddity, request) {
  const result = resultOf(oddity, request);
  const id = oddity === "id-as-text" ? `${request.id}` : request.id;
  const answer = line({
    id,
    ...(result ? { result } : { error: { code: -32601, message: "Method not found" } }),
  });
  if (oddity === "id-as-float") return answer.replace(/"id":(\d+)/, '"id":$1.0');
  if (oddity === "duplicate-key") return answer.replace('"text":"ok"', '"text":"no","text":"ok"');
  if (oddity === "half-an-emoji") return answer.replace('"ok"', '"ok\\ud83d"');
  if (oddity === "not-utf-8") return Buffer.from(answer.replace('"ok"', '"ok\xff"'), "latin1");
  return answer;
}

async function serveStdio(oddity) {
  const write = (text) => process.stdout.write(text);
  const before = {
    banner: "Server ready!\n",
    "json-log-line": '{"level":"info","msg":"ready"}\n',
    "blank-lines": "\n\n",
    "unknown-notification": `${line({ method: "notifications/vendor", params: {} })}\n`,
    "pings-first": `${line({ id: "p", method: "ping" })}\n`,
    "stray-answer": `${line({ id: 987654, result: {} })}\n`,
  }[oddity];
  for await (const text of createInterface({ input: process.stdin })) {
    const request = JSON.parse(text);
    if (!request.method || !("id" in request)) continue;
    const isKnown = resultOf(oddity, request);
    if (!isKnown && oddity === "exits-on-unknown") process.exit(1);
    if (!isKnown && oddity === "ignores-unknown") continue;
    if (oddity === "loud-stderr") console.error("x".repeat(200000));
    write(before ?? "");
    write(answerTo(oddity, request));
    if (oddity === "split-writes") await sleep(30);
    write(oddity === "crlf" ? "\r\n" : "\n");
  }
}

const unsent = new Map();
async function serveHttp(request, response) {
  const [, , oddity, moved] = request.url.split("/");
  const end = (status, headers = {}, body) => response.writeHead(status, headers).end(body);
  const events = (body) => end(200, { "content-type": "text/event-stream" }, body);
  const body = await textOf(request);
  if (oddity === "wants-user-agent" && !request.headers["user-agent"]) return end(403);
  if (/^redirect-/.test(oddity) && moved === undefined)
    return end(Number(oddity.slice(-3)), { location: `${request.url}/` });
  const resumed = unsent.get(request.headers["last-event-id"]);
  if (resumed) return events(`data: ${resumed}\n\n`);
  if (request.method !== "POST") return end(oddity === "get-404" ? 404 : 405);

  const message = JSON.parse(body);
  if (!("id" in message)) return end({ "notified-200": 200, "notified-204": 204 }[oddity] ?? 202);
  if (/^unknown-/.test(oddity) && !resultOf(oddity, message))
    return end(Number(oddity.slice(-3)), {}, "No session id");
  const answer = answerTo(oddity, message);
  if (oddity === "resumes" && message.method === "tools/call") {
    unsent.set(`${unsent.size}`, answer);
    return events(`id: ${unsent.size - 1}\nretry: 50\ndata:\n\n`);
  }
  const stream = {
    "events-crlf": `event: message\r\ndata: ${answer}\r\n\r\n`,
    "events-bom": `\ufeffdata: ${answer}\n\n`,
    "events-comments": `: hello\n\nevent: ping\ndata: 1\n\ndata:${answer}\n\n`,
    "events-many-lines": `data: ${answer.replace(",", ",\ndata: ")}\n\n`,
  }[oddity];
  if (stream) return events(stream);
  const type = oddity === "charset" ? "application/json; charset=UTF-8" : "application/json";
  const pretty = JSON.stringify(JSON.parse(answer), null, 2);
  end(
    200,
    { "content-type": type },
    { batch: `[${answer}]`, pretty, bom: `\ufeff${answer}` }[oddity] ?? answer,
  );
}

if (process.argv[2]) await serveStdio(process.argv[2]);
else {
  const server = createServer(serveHttp).listen(0, "127.0.0.1", () =>
    console.log(`http://127.0.0.1:${server.address().port}`),
  );
}
