-- The default asrModel of hanori.bilibili changes from whisper-1 to gpt-transcribe. A Bot that uses a service
-- other than OpenAI retains the old default, because that service may not have the new model.
UPDATE bot_plugins
SET ordinary_values = CAST(json_insert(CAST(ordinary_values AS TEXT), '$.asrModel', 'whisper-1') AS BLOB)
WHERE plugin_id = 'hanori.bilibili'
    AND CAST(ordinary_values AS TEXT) ->> '$.asrBaseUrl' NOT LIKE '%https://api.openai.com/%';

-- The new manifest has the same settings and secrets, so existing configurations need no review.
UPDATE bot_plugins
SET manifest_hash = '6131c254972ecf35b981a9b8c38a16d8f480039d1148bec623552d0f95e96e67',
    code_digest = '81a510a7833289c80165299b0c8aff9cccc417d0a715ab9ae2d21a52de065f4c'
WHERE plugin_id = 'hanori.bilibili'
    AND manifest_hash = 'd8a5d689f3f1bfc32d7ee6288ab2cad51aa45dc0dc024523c3b4cb3bfb6f009d';
