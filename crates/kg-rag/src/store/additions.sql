-- Tables that the first release did not write. They are made when a document is, and that release ignores them.

-- It holds only while the name is that in `embedder`.
CREATE TABLE IF NOT EXISTS embedder_identity (name TEXT PRIMARY KEY, digest TEXT NOT NULL) STRICT;

-- A row for each document that needed Tesseract.
CREATE TABLE IF NOT EXISTS recognised (
    document INTEGER PRIMARY KEY REFERENCES documents ON DELETE CASCADE,
    language TEXT NOT NULL       -- empty if it failed
) STRICT;
