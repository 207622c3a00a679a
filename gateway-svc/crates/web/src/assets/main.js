// Signs in, connects, and hands what arrives to the page.

import "./actions.js";
import "./chrome.js";
import "./composer.js";
import "./elements.js";
import "./unread.js";
import { byId, find } from "./dom.js";
import { openList, openPage, showFrame } from "./navigation.js";
import { apply } from "./patches.js";
import { stayConnected } from "./socket.js";
import { load, save } from "./storage.js";

const granted = document.querySelector("meta[name=key]");
const cameByLink = location.pathname === "/login";
if (granted) save("key", granted.getAttribute("content"));
granted?.remove();
if (cameByLink) history.replaceState(null, "", "/");
byId("app").hidden = !load("key", "");

// A new login in another tab replaces this tab's, whether that one is still good or not.
addEventListener("storage", (event) => event.key === "key" && location.reload());

stayConnected({
  opened() {
    byId("offline").hidden = true;
    openPage();
    openList();
  },
  closed() {
    byId("offline").hidden = false;
  },
  signedOut() {
    find("#dialog", HTMLDialogElement).close();
    byId("app").remove();
    byId("sign-in").hidden = false;
    byId("spent").hidden = !cameByLink || granted !== null;
    document.title = "Sign in · Outrigger";
  },
  patched(patches, view) {
    if (view === null) apply(patches);
    else showFrame(view, () => apply(patches));
  },
});
