-- SQL cannot encrypt. This flag makes the host rewrite the resources and downloads of format 1. Deleted rows
-- can leave text in free pages, so it is set for every database that a host has used.
INSERT INTO settings SELECT 'library_has_plaintext', CAST('true' AS BLOB) WHERE EXISTS (SELECT 1 FROM settings);
