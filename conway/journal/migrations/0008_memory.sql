-- Everything here is derived from tasks and their steps.

-- Tasks that have stopped and are not yet indexed. This row is all that indexing costs a step.
CREATE TABLE memory_queue (task_id INTEGER PRIMARY KEY REFERENCES tasks);
INSERT INTO memory_queue SELECT id FROM tasks WHERE state IN ('done', 'failed', 'cancelled', 'review', 'waiting');
CREATE TRIGGER memory_due AFTER UPDATE OF state ON tasks
WHEN new.state IN ('done', 'failed', 'cancelled', 'review', 'waiting') BEGIN
    INSERT INTO memory_queue VALUES (new.id) ON CONFLICT DO NOTHING;
END;

-- Each distinct goal once, so that a job's many runs cost one vector and crowd nothing out.
CREATE TABLE memory_goals (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    digest INTEGER NOT NULL UNIQUE, -- of its text; the same on every copy of the journal
    size   INTEGER NOT NULL         -- its distinct words
);

CREATE TABLE memories (
    task_id    INTEGER PRIMARY KEY REFERENCES tasks,
    goal_id    INTEGER NOT NULL REFERENCES memory_goals,
    lesson     TEXT,                       -- done or failed; NULL: no model may recall it
    ended_at   REAL NOT NULL,
    trimmed    INTEGER NOT NULL DEFAULT 0  -- memory.keep_output has cut its raw output
);
CREATE INDEX memories_by_goal ON memories (goal_id, task_id);
CREATE INDEX memories_by_lesson ON memories (goal_id, lesson, task_id) WHERE lesson IS NOT NULL;
CREATE INDEX memories_to_trim ON memories (ended_at) WHERE NOT trimmed;

-- Distinct words, already split and folded. The rowid is a goal's id in the first, and a task's in the second.
CREATE VIRTUAL TABLE goal_words USING fts5 (words, tokenize = 'porter ascii', detail = none, columnsize = 0);
CREATE VIRTUAL TABLE story_words USING fts5 (words, tokenize = 'porter ascii', detail = none, columnsize = 0);

-- Made in the order of the goals, so those past the last one are still to do.
CREATE TABLE memory_vectors (
    goal_id INTEGER PRIMARY KEY REFERENCES memory_goals,
    vector  BLOB NOT NULL -- a signed byte for each dimension
);

-- What an unfinished task's prompt says of earlier ones.
CREATE TABLE memory_notes (
    task_id INTEGER PRIMARY KEY REFERENCES tasks,
    text    TEXT NOT NULL,
    offer   INTEGER NOT NULL, -- whether it has the `recall` tool
    frozen  INTEGER NOT NULL  -- the work has begun, so a change would spoil the prompt cache
);

-- Where a task's content was copied to, for `conway forget`.
CREATE TABLE memory_copies (
    source_id INTEGER NOT NULL REFERENCES tasks,
    task_id   INTEGER NOT NULL REFERENCES tasks,
    step_id   INTEGER NOT NULL, -- a `recall` step; 0 for the task's notes
    PRIMARY KEY (source_id, task_id, step_id)
) WITHOUT ROWID;
