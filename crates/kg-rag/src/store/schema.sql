-- Format 1. Every row but an entity's belongs to one document, and is written and deleted with it.
-- Nothing here depends on other documents: counts, merged entities and edges are derived on loading.

CREATE TABLE embedder (name TEXT NOT NULL, dimensions INTEGER NOT NULL) STRICT;

CREATE TABLE documents (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL UNIQUE, -- the file's canonical path, or "text:" and the name
    digest BLOB NOT NULL,        -- BLAKE3 of the file
    analysis INTEGER NOT NULL,   -- the version of the code that read it
    passages INTEGER NOT NULL,
    extractor TEXT               -- the model that added relations, if one did
) STRICT;

CREATE TABLE chunks (
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    number INTEGER NOT NULL,
    first_passage INTEGER NOT NULL,
    end_passage INTEGER NOT NULL,
    heading TEXT NOT NULL,
    names TEXT NOT NULL,         -- what links call it, one name a line
    PRIMARY KEY (document, number)
) STRICT, WITHOUT ROWID;

-- What ranking needs of a passage.
CREATE TABLE passages (
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    number INTEGER NOT NULL,
    page INTEGER,
    lead INTEGER,
    words INTEGER NOT NULL,
    gap_words INTEGER NOT NULL,
    terms BLOB NOT NULL,         -- little-endian 32-bit hashes of stems
    context_terms BLOB NOT NULL,
    vector BLOB NOT NULL,
    PRIMARY KEY (document, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE texts (
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    passage INTEGER NOT NULL,
    start_byte INTEGER NOT NULL,
    end_byte INTEGER NOT NULL,
    gap TEXT NOT NULL,
    text TEXT NOT NULL,
    prose TEXT NOT NULL,
    context TEXT NOT NULL,
    PRIMARY KEY (document, passage)
) STRICT, WITHOUT ROWID;

CREATE TABLE figures (
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    number INTEGER NOT NULL,
    passage INTEGER NOT NULL,
    path TEXT NOT NULL,
    caption TEXT NOT NULL,
    address TEXT,                -- how the document links to it, unless it is embedded
    digest BLOB,                 -- BLAKE3 of the file at that address, if there is one
    pattern BLOB,                -- its width, then RGBA pixels, to match photographs with
    jpeg BLOB,
    PRIMARY KEY (document, number)
) STRICT;

CREATE TABLE links (
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    passage INTEGER NOT NULL,
    target TEXT NOT NULL,        -- one of a chunk's names
    PRIMARY KEY (document, passage, target)
) STRICT, WITHOUT ROWID;

-- A row for each spelling, so that it is embedded once. Spellings with one key are one entity.
CREATE TABLE entities (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    vector BLOB NOT NULL
) STRICT;

CREATE TABLE mentions (
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    number INTEGER NOT NULL,
    passage INTEGER NOT NULL,
    entity INTEGER NOT NULL,     -- no foreign key: it would need an index as large as the table
    start_byte INTEGER NOT NULL,
    end_byte INTEGER NOT NULL,
    relation TEXT NOT NULL,      -- how the mention before it stands to this one; empty for none
    PRIMARY KEY (document, number)
) STRICT, WITHOUT ROWID;
