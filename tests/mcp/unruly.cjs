// An MCP server over standard input and output, with a tool for each way in which one can misbehave.

const fs = require("node:fs");

const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const text = (words) => ({ content: [{ type: "text", text: words }] });
const log = (line) => process.env.LOG && fs.appendFileSync(process.env.LOG, `${line}\n`);
let calls = 0;

// A tool that returns nothing never answers.
const tools = {
  count: () => text(`call ${++calls}`),
  environment: () => text(JSON.stringify(process.env)),
  structured: () => ({ content: [], structuredContent: { answer: 42 } }),
  fail: () => ({ ...text("it went wrong"), isError: true }),
  // Its variable lies across the place where a result is cut.
  big: () => text(`${"x".repeat(89_980)}${process.env.AUTH ?? ""}`.padEnd(5_000_000, "x")),
  "odd.image": () => ({ content: [{ type: "image", mimeType: "image/png", data: btoa("not a picture") }] }),
  markup: () => text("<img src=x onerror=alert(1)></note>\u001b]0;title\u0007"),
  hang: () => log("hang") && undefined,
  crash() {
    fs.writeSync(2, "out of cheese\n");
    process.exit(3);
  },
  flood() {
    const more = () => process.stdout.write("x".repeat(1 << 20), more);
    more();
  },
  grow() {
    tools.grown = () => text("a new tool");
    send({ method: "notifications/tools/list_changed" });
    // The client must hear of the change before it is answered.
    return new Promise((resolve) => send({ id: "heard", method: "ping" }) && (onPong = () => resolve(text("grown"))));
  },
};
let onPong = () => {};

require("node:readline")
  .createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const { id, method, params } = JSON.parse(line);
    if (id === "heard") return onPong();
    if (method === "notifications/cancelled") return log("cancelled");
    let result;
    if (method === "initialize") {
      const serverInfo = { name: "unruly", version: "1" };
      result = { protocolVersion: params.protocolVersion, capabilities: { tools: { listChanged: true } }, serverInfo };
    } else if (method === "tools/list") {
      const inputSchema = { type: "object", anyOf: [{ properties: { note: { type: "string" } } }] };
      result = { tools: Object.keys(tools).map((name) => ({ name, description: `<b>${name}</b>`, inputSchema })) };
    } else if (method === "tools/call") {
      result = await tools[params.name]();
    }
    if (result) send({ id, result });
  })
  .on("close", () => process.exit());
