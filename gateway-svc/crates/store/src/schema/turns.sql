-- One row for each turn that has ended. entities/turn.rs says what the columns mean.
CREATE TABLE turns (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    first_message INTEGER,
    last_message INTEGER,
    prompt_entry INTEGER,
    model TEXT,
    outcome TEXT NOT NULL,
    error TEXT,
    error_advice TEXT,
    cost_micros INTEGER NOT NULL,
    leaf INTEGER NOT NULL,
    last_entry INTEGER NOT NULL,
    checkpoint INTEGER,
    work_lost INTEGER NOT NULL,
    PRIMARY KEY (session_id, number),
    UNIQUE (session_id, last_message)
) STRICT, WITHOUT ROWID;

-- The first schema stored lost work as a checkpoint error, which would now be shown as being retried.
UPDATE placements
SET data = json_set(data, '$.messages.lost', json_extract(data, '$.messages.answered'), '$.work.checkpoint_error', NULL)
WHERE instr(data, '"checkpoint_error":"the box was lost before its work was collected"') AND json_valid(data);
