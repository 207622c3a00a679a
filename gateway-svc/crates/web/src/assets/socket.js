// The connection to the Gateway; `socket.rs` is the other half. It reconnects for as long as the login is good.

import { load } from "./storage.js";

/** @typedef {import("./patches.js").Patch} Patch */
/** @typedef {{patches: Patch[], view: number?, reply: number?, error: string?, version: string?}} Frame */
/**
 * @typedef {object} Listener
 * @property {() => void} opened
 * @property {() => void} closed
 * @property {() => void} signedOut
 * @property {(patches: Patch[], view: number?) => void} patched
 */

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 2000;
/** The Gateway sends a heartbeat every 20 seconds. Only silence reveals a connection that a sleep has broken. */
const SILENCE_MS = 60_000;
/** The Gateway's limit on one request. It closes the socket on a larger one, with no explanation. */
const MAX_REQUEST_BYTES = 48 << 20;

/** The connection broke, so whether the action ran is not known. */
export class Disconnected extends Error {}

/** @type {WebSocket?} */
let socket = null;
/** @type {Map<number, {resolve: (patches: Patch[]) => void, reject: (error: Error) => void}>} */
const waiting = new Map();
/** @type {(() => void)[]} */
const waitingToOpen = [];
let lastId = 0;

/** @param {Listener} listener */
export async function stayConnected(listener) {
  let delay = FIRST_RETRY_MS;
  while (load("key", "")) {
    if (await runConnection(listener)) delay = FIRST_RETRY_MS;
    listener.closed();
    // A socket does not say why it was refused, and a plain request does.
    const answer = await fetchPrivate("/api/login").catch(() => null);
    if (answer?.status === 401) break;
    await new Promise((resolve) => setTimeout(resolve, delay));
    delay = Math.min(delay * 2, LONGEST_RETRY_MS);
  }
  listener.signedOut();
}

/** @param {string} url */
export function fetchPrivate(url) {
  return fetch(url, { headers: { "outrigger-key": load("key", "") } });
}

/** @param {string} url */
export async function fetchBlob(url) {
  const answer = await fetchPrivate(url);
  if (!answer.ok) throw new Error(await answer.text());
  return answer.blob();
}

/**
 * Sends a request that is made again at each reconnect, and so may be dropped now.
 * @param {object} request
 */
export function sendIfConnected(request) {
  socket?.send(JSON.stringify(request));
}

/**
 * Runs an action, and gives what to show of its outcome.
 * @param {object} action
 * @returns {Promise<Patch[]>}
 */
export function act(action) {
  return new Promise((resolve, reject) => {
    if (!socket) throw new Disconnected("The Gateway cannot be reached. Try again when it is back.");
    // A text cut in the middle of a character cannot be read as JSON by the Gateway.
    const whole = (/** @type {string} */ _, /** @type {unknown} */ it) =>
      typeof it === "string" ? it.toWellFormed() : it;
    const text = JSON.stringify({ type: "act", id: ++lastId, action }, whole);
    if (new Blob([text]).size > MAX_REQUEST_BYTES) {
      throw new Error(`A message with its images is at most ${MAX_REQUEST_BYTES >> 20} MiB. Send it in parts.`);
    }
    waiting.set(lastId, { resolve, reject });
    socket.send(text);
  });
}

/**
 * Runs an action that is safe to repeat, through any number of broken connections.
 * @param {object} action
 */
export async function actWithRetry(action) {
  for (;;) {
    if (!socket) await new Promise((resolve) => waitingToOpen.push(() => resolve(null)));
    try {
      return await act(action);
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
    }
  }
}

/**
 * Runs one connection to its end, and says whether it ever opened.
 * @param {Listener} listener
 * @returns {Promise<boolean>}
 */
function runConnection(listener) {
  return new Promise((resolve) => {
    const next = new WebSocket(`${location.origin.replace("http", "ws")}/api/socket`, ["outrigger", load("key", "")]);
    const end = () => {
      clearTimeout(silence);
      next.onopen = next.onmessage = next.onclose = null;
      next.close();
      resolve(socket === next);
      socket = null;
      const lost = new Disconnected("The connection broke before the Gateway answered. The page shows what happened.");
      for (const { reject } of waiting.values()) reject(lost);
      waiting.clear();
    };
    let silence = setTimeout(end, SILENCE_MS);
    next.onclose = end;
    next.onopen = () => {
      socket = next;
      listener.opened();
      for (const wake of waitingToOpen.splice(0)) wake();
    };
    next.onmessage = (event) => {
      clearTimeout(silence);
      silence = setTimeout(end, SILENCE_MS);
      receive(JSON.parse(event.data), listener);
    };
  });
}

/**
 * @param {Frame} frame
 * @param {Listener} listener
 */
function receive({ patches, view, reply, error, version }, listener) {
  if (version !== null) {
    if (version !== document.documentElement.dataset.version) location.reload();
  } else if (reply === null) {
    listener.patched(patches, view);
  } else {
    if (error === null) waiting.get(reply)?.resolve(patches);
    else waiting.get(reply)?.reject(new Error(error));
    waiting.delete(reply);
  }
}
