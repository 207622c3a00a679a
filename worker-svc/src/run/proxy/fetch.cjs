// Sends the built-in `fetch` through the box's proxy, on a Node too old for NODE_USE_ENV_PROXY.
// Node loads this before every program, so it does nothing until the first call.

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
const [major, minor] = process.versions.node.split(".").map(Number);
const followsVariables = major >= 24 || (major === 22 && minor >= 21);
const builtInFetch = globalThis.fetch;

function isLocal(host) {
  const entries = (process.env.no_proxy ?? "").split(",");
  return entries.some((entry) => host === entry || (entry.startsWith(".") && host.endsWith(entry)));
}

function openTunnel(host, port) {
  const target = host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
  return new Promise((resolve, reject) => {
    const options = { method: "CONNECT", path: target, agent: false };
    const request = require("node:http").request(process.env.https_proxy, options);
    request.once("error", reject);
    request.once("connect", (response, socket) => {
      if (response.statusCode === 200) {
        resolve(socket);
      } else {
        socket.destroy();
        reject(new Error(response.statusMessage));
      }
    });
    request.end();
  });
}

async function open({ hostname, protocol, port: givenPort, servername }) {
  const net = require("node:net");
  const { once } = require("node:events");
  const host = hostname.replace(/^\[|\]$/g, "");
  const isSecure = protocol === "https:";
  const port = Number(givenPort) || (isSecure ? 443 : 80);

  let socket;
  if (isLocal(host) || !process.env.https_proxy) {
    socket = net.connect({ host, port });
    await once(socket, "connect");
  } else {
    socket = await openTunnel(host, port);
  }
  socket.setNoDelay(true);
  if (!isSecure) return socket;

  const name = servername || (net.isIP(host) ? undefined : host);
  const secure = require("node:tls").connect({ socket, host, servername: name });
  await once(secure, "secureConnect");
  return secure;
}

function connect(destination, done) {
  open(destination).then((socket) => done(null, socket), done);
}

let isInstalled = false;

function installDispatcher() {
  isInstalled = true;
  // Node does not export its dispatcher's class. Using `Headers` makes it create the default one.
  new Headers();
  const current = globalThis[DISPATCHER];
  // A program that has chosen a proxy or a mock of its own keeps it.
  if (current?.constructor.name === "Agent") {
    globalThis[DISPATCHER] = new current.constructor({ connect });
  }
}

if (builtInFetch && !followsVariables) {
  globalThis.fetch = function fetch(...args) {
    if (!isInstalled) installDispatcher();
    return builtInFetch.apply(this, args);
  };
}
