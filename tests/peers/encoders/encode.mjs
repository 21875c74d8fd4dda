// Prints $SECRET as JavaScript's encoders write it, with a NUL after each spelling.
import { inspect } from "node:util";

const secret = process.env.SECRET;
for (const spelling of [
  JSON.stringify(JSON.stringify({ secret })),
  encodeURIComponent(secret),
  encodeURI(secret),
  new URLSearchParams({ key: secret }).toString(),
  inspect(secret),
  Buffer.from(`user:${secret}`).toString("base64"),
  Buffer.from(secret).toString("base64url"),
  Buffer.from(secret).toString("hex"),
]) {
  process.stdout.write(`${spelling}\0`);
}
