-- How each turn ended, by the messages that it answered. The session's state keeps only the last ending.
CREATE TABLE endings (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    last_message INTEGER NOT NULL,
    first_message INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    error TEXT,
    last_entry INTEGER NOT NULL,
    -- The turn's box went before a checkpoint held its work.
    work_lost INTEGER NOT NULL,
    PRIMARY KEY (session_id, last_message)
) STRICT, WITHOUT ROWID;

-- The first schema stored lost work as a checkpoint error, which would now be shown as being retried.
UPDATE placements
SET data = json_set(data, '$.messages.lost', json_extract(data, '$.messages.answered'), '$.work.checkpoint_error', NULL)
WHERE instr(data, '"checkpoint_error":"the box was lost before its work was collected"') AND json_valid(data);
