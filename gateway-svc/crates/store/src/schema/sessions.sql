CREATE TABLE gateway (id TEXT NOT NULL) STRICT;

-- What never changes. The large columns come last, so that listing does not read them.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    title TEXT NOT NULL,
    parent_id TEXT,
    dir TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    request_key TEXT UNIQUE,
    sync_rules TEXT NOT NULL,
    prefix TEXT NOT NULL
) STRICT;

-- Deleted sessions whose entries or files may still exist, so that a restart finishes removing them.
CREATE TABLE deletions (session_id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
CREATE TRIGGER note_deletion AFTER DELETE ON sessions BEGIN
    INSERT INTO deletions VALUES (OLD.id);
END;

-- One row for each session. `data` is the whole state, with its owner, move, epoch and cursors;
-- the other columns repeat parts of it, for indexes and for people.
CREATE TABLE placements (
    session_id TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    version INTEGER NOT NULL,
    listed_at INTEGER NOT NULL,
    needs_driver INTEGER NOT NULL,
    state TEXT NOT NULL,
    owner_epoch INTEGER NOT NULL,
    words TEXT NOT NULL,
    data TEXT NOT NULL
) STRICT;
-- `words` is the name, title and folder in lower case. A search reads it here, and opens only the rows that match.
CREATE INDEX placements_by_activity ON placements (listed_at, session_id, words);
CREATE INDEX placements_to_resume ON placements (session_id) WHERE needs_driver = 1;

-- A deleted session's entries go in batches afterwards, so that a long one holds up no other write.
CREATE TABLE entries (
    session_id TEXT NOT NULL,
    id INTEGER NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (session_id, id)
) STRICT;

-- `body` is cleared once the message is in the transcript. The key stays, to recognise a repeat.
CREATE TABLE inbox (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    key TEXT,
    body TEXT,
    PRIMARY KEY (session_id, number),
    UNIQUE (session_id, key)
) STRICT;

-- Each provider request, stored before it is sent. The key makes sending one identity twice impossible.
CREATE TABLE model_calls (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    run_id TEXT NOT NULL,
    owner_epoch INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    purpose TEXT NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (session_id, run_id, owner_epoch, seq, attempt)
) STRICT, WITHOUT ROWID;
