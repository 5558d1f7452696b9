-- Which `notify` step last took a dedupe_key. That step's receipt says whether the message went out.
CREATE TABLE dedupe_keys (
    key     TEXT PRIMARY KEY, -- SHA-256 of the job or tree, the destination, and the key as it was given
    step_id INTEGER NOT NULL  -- a step that was forgotten leaves its key only if it was delivered
) WITHOUT ROWID;

-- The messages, button presses and mails that have been dealt with, written together with what they led to.
-- Like the keys above they are never pruned: an old mail can come again, as when its label is renumbered.
CREATE TABLE received (
    source TEXT NOT NULL, -- telegram or gmail
    key    TEXT NOT NULL,
    PRIMARY KEY (source, key)
) WITHOUT ROWID;

-- The messages about each task in a bot chat, so that a reply finds its task and a result its request.
CREATE TABLE telegram_messages (
    chat       TEXT NOT NULL,    -- the bot's id and the owner's, since each chat counts its own messages
    message_id INTEGER NOT NULL,
    task_id    INTEGER NOT NULL, -- the top of the tree
    from_owner INTEGER NOT NULL,
    PRIMARY KEY (chat, message_id)
) WITHOUT ROWID;
CREATE INDEX telegram_requests ON telegram_messages (task_id, chat) WHERE from_owner;
