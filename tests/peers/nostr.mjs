// A bot on nostr-tools. It answers the first mention, answers its own answer, and leaves.
// Usage: nostr.mjs URL KEY_FILE CHANNEL

import { readFileSync } from "node:fs";
import { decode } from "nostr-tools/nip19";
import { finalizeEvent, getPublicKey } from "nostr-tools/pure";
import { Relay } from "nostr-tools/relay";

const [url, keyFile, channel] = process.argv.slice(2);
const key = decode(JSON.parse(readFileSync(keyFile, "utf8")).nsec).data;
const sign = async (template) => finalizeEvent(template, key);

const relay = new Relay(url);
const challenged = new Promise((resolve) => {
  relay.onauth = (template) => (resolve(), sign(template));
});
await relay.connect();
await challenged;
await relay.auth(sign);

const mention = await new Promise((onevent, onclose) => {
  const filter = { kinds: [9], "#h": [channel] };
  relay.subscribe([filter], { onevent, onclose, oneose: () => console.log(getPublicKey(key)) });
});

let parent = mention;
for (const content of ["an answer", "an afterthought"]) {
  const tags = [
    ["h", channel],
    ["e", parent.id, "", "reply"],
    ["p", mention.pubkey],
  ];
  parent = await sign({ kind: 9, created_at: Math.floor(Date.now() / 1000), content, tags });
  await relay.publish(parent);
}
relay.close();
