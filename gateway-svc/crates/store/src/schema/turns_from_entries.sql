-- Fills `turns` from the transcripts that release 0.1.0 wrote. Damaged rows are passed over.
--
-- Entries do not say which checkpoint held a turn, nor what its summaries and failed requests cost.

-- What each entry says about its turn. `outcome` is set on the entry that ended one: a reply that asked for
-- nothing more, or the notice that the turn failed, paused or was cancelled.
CREATE TEMP TABLE entry_facts AS
WITH fields AS (
    SELECT session_id, id, data, data ->> 'kind' AS kind FROM entries WHERE json_valid(data)
)
SELECT
    session_id,
    id,
    kind,
    -- A child's report is a message too, but is stored as a note, so only its wording tells it from other notes.
    CASE kind
        WHEN 'user' THEN 1
        WHEN 'note' THEN data ->> 'text' GLOB 'The worker *'
            OR data ->> 'text' GLOB 'A worker that you dispatched did not start: *'
        ELSE 0
    END AS is_message,
    iif(kind = 'assistant', CAST(data ->> 'model' AS TEXT), NULL) AS model,
    iif(kind = 'assistant', CAST(data ->> '$.usage.cost_micros' AS INTEGER), 0) AS cost_micros,
    CASE
        WHEN kind = 'assistant' AND json_array_length(data, '$.calls') = 0
            AND data ->> 'stop' IN ('end', 'tool_use') THEN 'completed'
        WHEN kind != 'notice' THEN NULL
        -- A failure that was retried is a warning with the same words.
        WHEN data ->> 'level' = 'error' AND data ->> 'text' GLOB 'The turn failed: *' THEN 'failed'
        WHEN data ->> 'text' GLOB 'The turn paused: *' THEN 'paused'
        WHEN data ->> 'text' = 'The turn was cancelled.' THEN 'cancelled'
    END AS outcome,
    iif(kind = 'notice', data ->> 'text', NULL) AS notice
FROM fields;

-- The same, summed by turn. A turn with no outcome is still running, or is only the notices after the last one.
CREATE TEMP TABLE turn_facts AS
WITH numbered AS (
    SELECT
        *,
        1 + count(outcome) OVER so_far - (outcome IS NOT NULL) AS number,
        sum(is_message) OVER so_far AS messages,
        max(iif(kind = 'notice', 0, id)) OVER so_far AS leaf
    FROM entry_facts
    WINDOW so_far AS (PARTITION BY session_id ORDER BY id)
)
SELECT
    session_id,
    number,
    min(messages) FILTER (WHERE is_message) AS first_message,
    max(messages) FILTER (WHERE is_message) AS last_message,
    min(id) FILTER (WHERE is_message) AS prompt_entry,
    max(model) AS model,
    max(outcome) AS outcome,
    max(substr(notice, instr(notice, ': ') + 2)) FILTER (WHERE outcome IN ('failed', 'paused')) AS error,
    CAST(total(cost_micros) AS INTEGER) AS cost_micros,
    max(leaf) AS leaf,
    max(id) AS last_entry
FROM numbered
GROUP BY session_id, number;

INSERT INTO turns
SELECT session_id, number, first_message, last_message, prompt_entry, model, outcome, error, NULL, cost_micros,
    leaf, last_entry, NULL, 0
FROM turn_facts
WHERE outcome IS NOT NULL AND session_id IN (SELECT id FROM sessions);

CREATE TEMP TABLE message_counts AS
SELECT
    session_id,
    data ->> '$.messages.answered' AS answered,
    data ->> '$.messages.saved' AS saved,
    data ->> '$.messages.lost' AS lost
FROM placements
WHERE json_valid(data);

-- Where our count of messages disagrees with the session's own, its turns name none rather than the wrong ones.
UPDATE turns SET first_message = NULL, last_message = NULL
WHERE session_id NOT IN (
    SELECT session_id FROM message_counts AS counts
    WHERE answered = (SELECT max(last_message) FROM turns WHERE session_id = counts.session_id)
);

UPDATE turns SET work_lost = 1
FROM message_counts AS counts
WHERE turns.session_id = counts.session_id AND last_message > saved AND last_message <= lost;

-- A turn that is still running gets its row when it ends, from what the session's state has kept for it.
UPDATE placements
SET data = json_set(data, '$.turn.prompt_entry', facts.prompt_entry, '$.turn.cost_micros', max(facts.cost_micros, 0))
FROM turn_facts AS facts
WHERE placements.session_id = facts.session_id AND facts.outcome IS NULL AND facts.prompt_entry IS NOT NULL
    AND iif(json_valid(data), json_type(data, '$.turn') = 'object', 0);

DROP TABLE entry_facts;
DROP TABLE turn_facts;
DROP TABLE message_counts;
