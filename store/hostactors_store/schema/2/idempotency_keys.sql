-- The request's fingerprint with each page session ID replaced by that page's profile, origin and context,
-- so that the key still matches after the tab reloads. NULL if the request named no page, and in format 1.
ALTER TABLE idempotency_keys ADD COLUMN account_fingerprint BLOB;
