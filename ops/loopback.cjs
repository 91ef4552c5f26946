// Preloaded into the conformance suite, whose mock servers would listen on every interface.
const { Server } = require("node:net");

// Given a host, `listen` resolves it first, and the suite reads the port at once. This step has no such wait.
const bind = Server.prototype._listen2;
Server.prototype._listen2 = function (address, port, family, ...rest) {
  const everywhere = !address && typeof port === "number" && port >= 0;
  return everywhere ? bind.call(this, "127.0.0.1", port, 4, ...rest) : bind.call(this, address, port, family, ...rest);
};
