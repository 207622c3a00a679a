// Makes part of the page match new markup by changing as little as it can, so that focus, selection, scrolling and
// typed text survive. Elements are matched by id, or else by position.

/** Attributes that the user or a script sets, and that new markup must not undo. */
const LOCAL = new Set(["open", "style", "aria-busy", "data-unread", "data-current", "data-away"]);

/**
 * @param {Node} parent
 * @param {Node} wanted Its children are used up.
 */
export function morphChildren(parent, wanted) {
  const keyed = new Map([...parent.childNodes].map((node) => [key(node), node]));
  const nodes = [...wanted.childNodes];
  const kept = new Set(nodes.map(key));
  for (const [id, node] of keyed) if (id && !kept.has(id)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    const old = key(node) ? keyed.get(key(node)) : next;
    if (old && old.nodeName === node.nodeName && key(old) === key(node)) {
      if (old === next) next = old.nextSibling;
      else parent.insertBefore(old, next);
      morph(old, node);
    } else {
      parent.insertBefore(node, next);
      // Stepping over a node that has no match keeps the rest where it is.
      if (next && !key(next) && !key(node)) next = removeNode(next);
    }
  }
  while (next) next = removeNode(next);
}

/** @param {Node} node */
const key = (node) => (node instanceof Element ? node.id : "");

/**
 * Removes a node, and gives the one after it.
 * @param {ChildNode} node
 */
function removeNode(node) {
  const after = node.nextSibling;
  node.remove();
  return after;
}

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function morph(old, wanted) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !LOCAL.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value && !LOCAL.has(name)) old.setAttribute(name, value);
  }
  // A script fills an element that has `data-own`, so its children are left alone.
  if (!old.hasAttribute("data-own")) morphChildren(old, wanted);
}
