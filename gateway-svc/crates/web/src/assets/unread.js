// The marks in the list, and the tab's title. A session is unread if a turn has ended since this browser showed it.

import { load, save } from "./storage.js";

/** Sessions whose marks are remembered. Older ones count as read. */
const MAX_REMEMBERED = 1000;

/**
 * `since` is a time before which all counts as read. Each of `seen` is an id, its answered messages, and when.
 * @typedef {{since: number, seen: [string, number, number][]}} Marks
 */

/** @type {Marks} */
let marks = load("marks", { since: Date.now(), seen: [] });
save("marks", marks);

/**
 * @param {string} id
 * @param {number} answered
 */
function remember(id, answered) {
  marks.seen = [[id, answered, Date.now()], ...marks.seen.filter(([other]) => other !== id)];
  for (const [, , at] of marks.seen.splice(MAX_REMEMBERED)) marks.since = Math.max(marks.since, at);
  save("marks", marks);
}

function refresh() {
  const current = document.getElementById("head")?.dataset.session;
  const seen = new Map(marks.seen.map(([id, answered]) => [id, answered]));
  let wanting = 0;
  for (const row of document.querySelectorAll("#sessions .row")) {
    if (!(row instanceof HTMLElement)) continue;
    const { session = "", updated, waiting } = row.dataset;
    const answered = Number(row.dataset.answered);
    const read = session === current && !document.hidden;
    const known = seen.get(session) ?? (Number(updated) < marks.since ? answered : 0);
    if (read && seen.get(session) !== answered) remember(session, answered);
    const unread = !read && answered > known;
    row.toggleAttribute("data-unread", unread);
    row.toggleAttribute("data-current", session === current);
    if (unread || waiting !== undefined) wanting++;
  }
  for (const link of document.querySelectorAll("a.nav-link")) {
    link.toggleAttribute("data-current", link.getAttribute("href") === location.pathname);
  }
  const heading = document.querySelector("#page h1");
  const name = heading?.getAttribute("data-title") ?? heading?.textContent;
  const title = `${wanting > 0 ? `(${wanting}) ` : ""}${name ? `${name} · ` : ""}Outrigger`;
  if (document.title !== title) document.title = title;
}

document.addEventListener("patched", refresh);
document.addEventListener("visibilitychange", refresh);
addEventListener("storage", (event) => {
  if (event.key !== "marks") return;
  marks = load("marks", marks);
  refresh();
});
