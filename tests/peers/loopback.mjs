// Preloaded into a server that has no option for its address. It gets a free loopback port, which
// is printed.

import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function (_port, ready) {
  this.once("listening", () => console.log(`port ${this.address().port}`));
  return listen.call(this, 0, "127.0.0.1", ready);
};
