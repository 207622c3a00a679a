-- Browsers that are signed in to the web UI. `hash` is of the login's secrets, which only the browser has.
CREATE TABLE logins (
    hash TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
