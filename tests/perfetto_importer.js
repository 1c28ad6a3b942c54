// Runs Perfetto's WebAssembly importer: requests on standard input, replies on standard output.
// Its context has no way to a network. Its requests are answered from the package's own files.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

process.on("uncaughtException", (error) => {
  console.error(error.message); // and not the whole minified line
  process.exit(1);
});

const folder = process.argv[2];
const requests = fs.readFileSync(0);
const worker = {
  TextDecoder,
  Uint8Array,
  crypto,
  performance,
  setTimeout,
  console: { log: console.error, warn: console.error, error: console.error },
  location: { href: "file:///engine_bundle.js" },
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(method, name) {
      this.response = fs.readFileSync(path.join(folder, path.basename(name)));
    }
    send() {}
  },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
// The bundle does not say when it is ready, but by then Node has nothing left to do.
process.once("beforeExit", () => port.onmessage({ data: new Uint8Array(requests) }));
