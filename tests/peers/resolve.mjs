// Prints where Node takes each spelling in a JSON file: `resolve.mjs FILE FOLDER`.
// A place is [kind, text]. Relative paths start from FOLDER, which on Windows is on the drive C.

import { readFileSync } from "node:fs";
import { posix, win32 } from "node:path";
import { fileURLToPath } from "node:url";

const [file, folder] = process.argv.slice(2);

const onPosix = (path) => ["posix", posix.resolve(folder, path)];
const onWindows = (path) => ["windows", win32.resolve(`C:${folder}`, path)];
const onTheWeb = (url) => [
  "web",
  `${url.protocol}//${url.hostname.replace(/\.$/, "")}${url.port && `:${url.port}`}` +
    posix.resolve("/", decodeURIComponent(url.pathname)),
];

const resolvers = [
  onPosix,
  onWindows,
  (text) => onPosix(decodeURIComponent(text)),
  (text) => onWindows(decodeURIComponent(text)),
  (text) => onPosix(fileURLToPath(text, { windows: false })),
  (text) => onWindows(fileURLToPath(text, { windows: true })),
  (text) => onTheWeb(new URL(text)),
  (text) => onTheWeb(new URL(text, "https://base.example/")),
];

function places(text) {
  return resolvers.flatMap((resolve) => {
    try {
      return [resolve(text)];
    } catch {
      return [];
    }
  });
}

console.log(JSON.stringify(JSON.parse(readFileSync(file, "utf8")).map(places)));
