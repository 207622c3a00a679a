// What this browser remembers: its login key, theme, drafts and unread marks.

/**
 * @template T
 * @param {string} name
 * @param {T} otherwise
 * @returns {T}
 */
export function load(name, otherwise) {
  const text = localStorage.getItem(name);
  return text === null ? otherwise : JSON.parse(text);
}

/**
 * @param {string} name
 * @param {unknown} value `null` forgets it.
 */
export function save(name, value) {
  try {
    if (value === null) localStorage.removeItem(name);
    else localStorage.setItem(name, JSON.stringify(value));
  } catch {
    // A draft of several megabytes does not fit. It stays in its field, and must not come back as an older one.
    localStorage.removeItem(name);
  }
}
