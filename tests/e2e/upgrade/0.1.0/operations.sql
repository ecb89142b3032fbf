PRAGMA application_id = 1751212916;
PRAGMA user_version = 1;

CREATE TABLE bots (
    id             TEXT PRIMARY KEY,
    name           TEXT NOT NULL UNIQUE COLLATE NOCASE,
    created_at     INTEGER NOT NULL,
    telegram_token BLOB  -- encrypted
) STRICT;
INSERT INTO bots VALUES ('c5668b7e-de5b-42f7-bfe5-43862dcbccc2', 'default', 1799517573868, NULL);
INSERT INTO bots VALUES ('aa0f52d4-7760-43e3-97f0-3b0d6521aad2', 'bot0', 1799517576416, X'41c943b649a102eeaeca1a14fbc9845700a09cede23a05e5d391913d419b9f5351b82fe26dd431e63d4fb736be215220b763f23507934c75f65131c0');

CREATE TABLE bot_plugins (
    bot_id             TEXT NOT NULL REFERENCES bots ON DELETE CASCADE,
    plugin_id          TEXT NOT NULL,
    revision           INTEGER NOT NULL CHECK (revision >= 1),
    enabled            INTEGER NOT NULL CHECK (enabled IN (0, 1)),
    manifest_hash      TEXT NOT NULL,
    code_digest        TEXT NOT NULL,
    configured_version TEXT NOT NULL,
    updated_at         INTEGER NOT NULL,
    ordinary_values    BLOB NOT NULL,  -- JSON
    sealed_secrets     BLOB NOT NULL,  -- JSON, each value encrypted
    PRIMARY KEY (bot_id, plugin_id)
) STRICT;
INSERT INTO bot_plugins VALUES ('aa0f52d4-7760-43e3-97f0-3b0d6521aad2', 'hanori.bilibili', 1, 1, 'd8a5d689f3f1bfc32d7ee6288ab2cad51aa45dc0dc024523c3b4cb3bfb6f009d', '9158457e6425f95be694ac2f1fcb45a175228ecba822bf1c47668776138afb9d', '1.2.0', 1799517576784, CAST('{"downloadEnabled":true,"downloadMinFreeMb":0,"asrEnabled":true,"asrTransferApproved":true,"asrCostPerMinute":0.006}' AS BLOB), CAST('{"cookie":"d9Gs7H10U2g129kb5iwv1Kcekv3QBMUNeCs7q7UnO0EWqQGe/LgndxL7vt/os7zBzLnEzMOUMj6Ige0We5+exw7wemeh/tmycsc0wGjQMaQ88UL+56YWxPlIbUgIqPmCYRTnBB1GbcmopD6+PW54aY1rocgI10XYbQjDw+wSuT6c1AfBjAIY","asrApiKey":"zyxTnpEGO2q6HoHPzSCd3qgYq9evIupn6pMbr9YBYyzLOiV9Av1YgQNjZvM3HlAza/JixFLzeh4g"}' AS BLOB));
INSERT INTO bot_plugins VALUES ('aa0f52d4-7760-43e3-97f0-3b0d6521aad2', 'test.greeter', 1, 1, '8780e1e0f05dcd371707a3817d936ef12d730fb39fb6f3f6658f117ce7d0e855', '58c7a8364b724f82243e4138f8ab9da600025caf9051abfd39a7975fb70d13ce', '1.0.0', 1799517576817, CAST('{"greeting":"Hello"}' AS BLOB), CAST('{"token":"u8OR4LVQvs9AgWh3+SDpGEShrVpY8reG1fJ2mxuUq65EpAGftzg="}' AS BLOB));

CREATE TABLE unconfined_plugins (
    plugin_id TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE executions (
    seq           INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    batch_id      TEXT,
    plugin_id     TEXT NOT NULL,
    operation_id  TEXT NOT NULL,
    source        TEXT NOT NULL,
    state         TEXT NOT NULL,
    result_status TEXT NOT NULL DEFAULT 'never_persisted',
    created_at    INTEGER NOT NULL,
    held          INTEGER NOT NULL,  -- unfinished, or still holding its page: never cleaned
    promised      INTEGER NOT NULL,  -- a key or a batch leads here, so eviction leaves a remnant
    retry_root    TEXT,              -- the original call of a retry
    retry_number  INTEGER NOT NULL,  -- so that the count survives the eviction of earlier retries
    body          BLOB NOT NULL,     -- JSON, without result and links
    CHECK (held OR (state <> 'queued' AND state <> 'running')),
    CHECK (state = 'succeeded' OR result_status = 'never_persisted')
) STRICT;
INSERT INTO executions VALUES (1, '4aa0614719ccde01e58d4f0f7ed304c2', NULL, 'hanori.bilibili', 'transcribe_audio', 'automation', 'succeeded', 'available', 1799517578332, 0, 0, NULL, 0, CAST('{"executionId":"4aa0614719ccde01e58d4f0f7ed304c2","index":0,"pluginId":"hanori.bilibili","pluginVersion":"1.2.0","operationId":"transcribe_audio","bot":"bot0","pageSessionId":"","revision":"","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560778450,"createdAt":1799517578332,"updatedAt":1799517578450,"startedAt":1799517578332,"acceptedAt":1799517578339,"deadline":1799517643332,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (2, 'ca350a9339d59ef6af60f621c5e3fcfd', NULL, 'hanori.bilibili', 'download_video', 'automation', 'succeeded', 'available', 1799517580230, 0, 0, NULL, 0, CAST('{"executionId":"ca350a9339d59ef6af60f621c5e3fcfd","index":0,"pluginId":"hanori.bilibili","pluginVersion":"1.2.0","operationId":"download_video","bot":"bot0","pageSessionId":"","revision":"","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560780300,"createdAt":1799517580230,"updatedAt":1799517580300,"startedAt":1799517580231,"acceptedAt":1799517580233,"deadline":1799517645231,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (3, '21400e8177fcd7d4efa42a5a2342e7a4', NULL, 'test.site', 'write', 'automation', 'succeeded', 'available', 1799517581570, 0, 1, NULL, 0, CAST('{"executionId":"21400e8177fcd7d4efa42a5a2342e7a4","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"write","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"first"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560781632,"createdAt":1799517581570,"updatedAt":1799517581632,"startedAt":1799517581579,"acceptedAt":1799517581609,"deadline":1799517701579,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (4, '12dadf1703b337020263d1c651ca2300', NULL, 'test.site', 'read', 'automation', 'failed', 'never_persisted', 1799517581655, 0, 0, NULL, 0, CAST('{"executionId":"12dadf1703b337020263d1c651ca2300","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"read","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"failed","certainty":"confirmed","errorCode":"page_execution_failed","cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"fail"},"resultStatus":"never_persisted","resultProjection":false,"createdAt":1799517581655,"updatedAt":1799517581686,"startedAt":1799517581656,"acceptedAt":1799517581668,"deadline":1799517701656,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (5, '77575e0b5b5554b77cdd51ec27fca946', NULL, 'test.site', 'read', 'automation', 'succeeded', 'available', 1799517581711, 0, 1, '12dadf1703b337020263d1c651ca2300', 1, CAST('{"executionId":"77575e0b5b5554b77cdd51ec27fca946","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"read","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"fail"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560781764,"createdAt":1799517581711,"updatedAt":1799517581764,"startedAt":1799517581738,"acceptedAt":1799517581750,"deadline":1799517701738,"retryOf":"12dadf1703b337020263d1c651ca2300","resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (6, 'd2e9b3e9e166d8c54262a4a039d407a6', '6c6a171ffb0fe884d8d220a4d81271e2', 'test.site', 'read', 'automation', 'succeeded', 'available', 1799517581794, 0, 1, NULL, 0, CAST('{"executionId":"d2e9b3e9e166d8c54262a4a039d407a6","batchId":"6c6a171ffb0fe884d8d220a4d81271e2","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"read","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"read"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560781822,"createdAt":1799517581794,"updatedAt":1799517581822,"startedAt":1799517581802,"acceptedAt":1799517581812,"deadline":1799517701802,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (7, '7fbd54cbcca21e5bad5c946c33b67f6c', '6c6a171ffb0fe884d8d220a4d81271e2', 'test.site', 'write', 'automation', 'succeeded', 'available', 1799517581794, 0, 1, NULL, 0, CAST('{"executionId":"7fbd54cbcca21e5bad5c946c33b67f6c","batchId":"6c6a171ffb0fe884d8d220a4d81271e2","index":1,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"write","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"write"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560781854,"createdAt":1799517581794,"updatedAt":1799517581854,"startedAt":1799517581834,"acceptedAt":1799517581845,"deadline":1799517701834,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (8, 'e7783344077295ea7d60bfcee4c4f18b', NULL, 'test.site', 'publish', 'automation', 'succeeded', 'available', 1799517581917, 0, 0, NULL, 0, CAST('{"executionId":"e7783344077295ea7d60bfcee4c4f18b","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"publish","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"publish"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560781967,"createdAt":1799517581917,"updatedAt":1799517581967,"startedAt":1799517581925,"acceptedAt":1799517581940,"deadline":1799517701925,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (9, 'c03e3b378256bcd967397997e9524819', NULL, 'test.site', 'publish', 'automation', 'succeeded', 'available', 1799517581981, 0, 0, NULL, 0, CAST('{"executionId":"c03e3b378256bcd967397997e9524819","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"publish","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"publish"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560782037,"createdAt":1799517581981,"updatedAt":1799517582037,"startedAt":1799517581989,"acceptedAt":1799517581997,"deadline":1799517701989,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (10, '84c65136927b081bb00f0a9c4d75f34c', NULL, 'test.site', 'publish', 'automation', 'succeeded', 'available', 1799517582447, 0, 0, NULL, 0, CAST('{"executionId":"84c65136927b081bb00f0a9c4d75f34c","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"publish","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"publish"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560782488,"createdAt":1799517582447,"updatedAt":1799517582488,"startedAt":1799517582450,"acceptedAt":1799517582461,"deadline":1799517702450,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (11, '76fa85bb7147badf77c348736bd1299d', NULL, 'test.site', 'publish', 'automation', 'succeeded', 'available', 1799517582575, 0, 0, NULL, 0, CAST('{"executionId":"76fa85bb7147badf77c348736bd1299d","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"publish","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"publish"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560782640,"createdAt":1799517582575,"updatedAt":1799517582640,"startedAt":1799517582579,"acceptedAt":1799517582591,"deadline":1799517702579,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (12, '82e62d84a2421462c8f05f9f27ae54f5', NULL, 'test.site', 'publish', 'automation', 'succeeded', 'available', 1799517582719, 0, 0, NULL, 0, CAST('{"executionId":"82e62d84a2421462c8f05f9f27ae54f5","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"publish","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"publish"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560782752,"createdAt":1799517582719,"updatedAt":1799517582752,"startedAt":1799517582720,"acceptedAt":1799517582730,"deadline":1799517702720,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (13, '93d1ca4de98e3dc6cf1e720984dd6fb7', NULL, 'test.site', 'publish', 'automation', 'succeeded', 'available', 1799517582761, 0, 0, NULL, 0, CAST('{"executionId":"93d1ca4de98e3dc6cf1e720984dd6fb7","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"publish","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"succeeded","certainty":"confirmed","progress":100,"cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"publish"},"resultStatus":"never_persisted","resultProjection":false,"resultExpiresAt":1799560782803,"createdAt":1799517582761,"updatedAt":1799517582803,"startedAt":1799517582761,"acceptedAt":1799517582773,"deadline":1799517702761,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));
INSERT INTO executions VALUES (14, '2487eadb469ded69c6cbe4654dd14847', NULL, 'test.site', 'write', 'automation', 'running', 'never_persisted', 1799517583459, 1, 1, NULL, 0, CAST('{"executionId":"2487eadb469ded69c6cbe4654dd14847","index":0,"pluginId":"test.site","pluginVersion":"1.0.0","operationId":"write","pageSessionId":"b4ac3a926df662794b6a80e8acbc6ee4","revision":"8f114209abacb8c588435323b3dcd420","source":"automation","state":"running","certainty":"unknown","cancelRequested":false,"cancelConfirmed":false,"inputSummary":{"text":"hang"},"resultStatus":"never_persisted","resultProjection":false,"createdAt":1799517583459,"updatedAt":1799517583467,"startedAt":1799517583460,"acceptedAt":1799517583467,"deadline":1799517703460,"resourceIds":[],"downloadTaskIds":[],"artifactIds":[]}' AS BLOB));

CREATE TABLE results (
    position   INTEGER PRIMARY KEY,
    seq        INTEGER NOT NULL UNIQUE REFERENCES executions ON DELETE CASCADE,
    saved_at   INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    bytes      INTEGER NOT NULL,
    projection BLOB
) STRICT;
INSERT INTO results VALUES (1, 1, 1799517578450, 1799560778450, 319, NULL);
INSERT INTO results VALUES (2, 2, 1799517580300, 1799560780300, 319, NULL);
INSERT INTO results VALUES (3, 3, 1799517581632, 1799560781632, 16, CAST('{"text":"first"}' AS BLOB));
INSERT INTO results VALUES (4, 5, 1799517581764, 1799560781764, 15, CAST('{"text":"fail"}' AS BLOB));
INSERT INTO results VALUES (5, 6, 1799517581822, 1799560781822, 15, CAST('{"text":"read"}' AS BLOB));
INSERT INTO results VALUES (6, 7, 1799517581854, 1799560781854, 16, CAST('{"text":"write"}' AS BLOB));
INSERT INTO results VALUES (7, 8, 1799517581967, 1799560781967, 334, CAST('{"text":"publish"}' AS BLOB));
INSERT INTO results VALUES (8, 9, 1799517582037, 1799560782037, 356, CAST('{"text":"publish"}' AS BLOB));
INSERT INTO results VALUES (9, 10, 1799517582488, 1799560782488, 413, CAST('{"text":"publish"}' AS BLOB));
INSERT INTO results VALUES (10, 11, 1799517582640, 1799560782640, 333, CAST('{"text":"publish"}' AS BLOB));
INSERT INTO results VALUES (11, 12, 1799517582752, 1799560782752, 309, CAST('{"text":"publish"}' AS BLOB));
INSERT INTO results VALUES (12, 13, 1799517582803, 1799560782803, 383, CAST('{"text":"publish"}' AS BLOB));

CREATE TABLE links (
    seq    INTEGER NOT NULL REFERENCES executions ON DELETE CASCADE,
    kind   TEXT NOT NULL CHECK (kind IN ('resource', 'task', 'artifact')),
    target TEXT NOT NULL,
    UNIQUE (seq, kind, target)
) STRICT;
INSERT INTO links VALUES (8, 'resource', 'e7de032cf42443db29f0619dcb099cab');
INSERT INTO links VALUES (8, 'artifact', '7aee1b6d5459bd12cb7e875bd5ec1351');
INSERT INTO links VALUES (9, 'resource', 'ff31f6e136eb8ce3fc1604b5bb6a05bb');
INSERT INTO links VALUES (9, 'task', 'f7e1eb03a2d5f47729ad41df6477c5a9');
INSERT INTO links VALUES (9, 'artifact', 'dd6c446e482b90176b1d193e7d0063ac');
INSERT INTO links VALUES (10, 'resource', 'c87a7a2096d36268a0f288e28d7b319a');
INSERT INTO links VALUES (10, 'resource', '66632010b626a94b4e0eb50b65bbfb65');
INSERT INTO links VALUES (10, 'task', '5e0fc0db36a4cb022ab5a13b33677f03');
INSERT INTO links VALUES (10, 'artifact', '040939d427bbe2367be838867b2a9533');
INSERT INTO links VALUES (11, 'resource', 'ecb262fc8063fe49148e67bf258fd0d1');
INSERT INTO links VALUES (11, 'task', '0035e5e90f22dd164a5cad858871cab2');
INSERT INTO links VALUES (11, 'artifact', '3793052c7eeed939abc804bae2c54e36');
INSERT INTO links VALUES (12, 'resource', 'e00cafd5190bb47644513c859409407a');
INSERT INTO links VALUES (13, 'resource', 'b587fe17e3e42ef138c5bf74895f4e71');
INSERT INTO links VALUES (13, 'task', '269a3a5659f6205b7e6abceb415b04a2');
INSERT INTO links VALUES (13, 'artifact', '6df99d4ceb245db08a3e4d5bbb4c54e7');

CREATE TABLE remnants (
    id         TEXT PRIMARY KEY,
    batch_id   TEXT,
    expires_at INTEGER NOT NULL,
    body       BLOB NOT NULL
) STRICT;

CREATE TABLE idempotency_keys (
    digest      BLOB PRIMARY KEY,
    fingerprint BLOB NOT NULL,
    target_id   TEXT NOT NULL,  -- an execution or a batch
    expires_at  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO idempotency_keys VALUES (X'13753c1851c8a8825f951a5353f52ac1b1312a003f2868c7012967d61e50d3f0', X'090baef8d054a1c6c6747326991446648bca86ba6ded750859f33971ff1e59a5', '6c6a171ffb0fe884d8d220a4d81271e2', 1799603981794);
INSERT INTO idempotency_keys VALUES (X'2c03301344ca5a81d4ec2482085d74f5876c3033b12641a7f4e6d14f48a79bb5', X'e5d5c28a33771253e720c42ad2ec1c54f89532b13610a9afd582ec76749a4577', '2487eadb469ded69c6cbe4654dd14847', 1799603983459);
INSERT INTO idempotency_keys VALUES (X'6cc6be64f013a864a1758c824cd6b510272e0da78758c3f42167572eb0712023', X'72e08faababa2ce7296cb55866cb2943f579becf0527f65bc74d4908f9550555', '77575e0b5b5554b77cdd51ec27fca946', 1799603981711);
INSERT INTO idempotency_keys VALUES (X'b75afa29e858b978e15d067d2fffdfae6e1923cbcbc95e5b2458f9e75352af91', X'064d05a722ccd27777f0f6009cb4e377805354ac41ead2ba0a93362c80e0e827', '21400e8177fcd7d4efa42a5a2342e7a4', 1799603981570);

CREATE TABLE usage (
    records       INTEGER NOT NULL,
    records_bytes INTEGER NOT NULL,
    results       INTEGER NOT NULL,
    results_bytes INTEGER NOT NULL
) STRICT;
INSERT INTO usage VALUES (14, 9221, 12, 2828);

CREATE TABLE tallies (
    plugin_id    TEXT NOT NULL,
    operation_id TEXT NOT NULL,
    source       TEXT NOT NULL,
    state        TEXT NOT NULL,
    records      INTEGER NOT NULL,
    PRIMARY KEY (plugin_id, operation_id, source, state)
) STRICT, WITHOUT ROWID;
INSERT INTO tallies VALUES ('hanori.bilibili', 'download_video', 'automation', 'running', 0);
INSERT INTO tallies VALUES ('hanori.bilibili', 'download_video', 'automation', 'succeeded', 1);
INSERT INTO tallies VALUES ('hanori.bilibili', 'transcribe_audio', 'automation', 'running', 0);
INSERT INTO tallies VALUES ('hanori.bilibili', 'transcribe_audio', 'automation', 'succeeded', 1);
INSERT INTO tallies VALUES ('test.site', 'publish', 'automation', 'running', 0);
INSERT INTO tallies VALUES ('test.site', 'publish', 'automation', 'succeeded', 6);
INSERT INTO tallies VALUES ('test.site', 'read', 'automation', 'failed', 1);
INSERT INTO tallies VALUES ('test.site', 'read', 'automation', 'running', 0);
INSERT INTO tallies VALUES ('test.site', 'read', 'automation', 'succeeded', 2);
INSERT INTO tallies VALUES ('test.site', 'write', 'automation', 'queued', 0);
INSERT INTO tallies VALUES ('test.site', 'write', 'automation', 'running', 1);
INSERT INTO tallies VALUES ('test.site', 'write', 'automation', 'succeeded', 2);

CREATE TABLE jobs (
    id                     TEXT PRIMARY KEY,
    kind                   TEXT NOT NULL CHECK (kind IN ('video', 'transcription')),
    bot_id                 TEXT NOT NULL REFERENCES bots ON DELETE CASCADE,
    chat_id                INTEGER NOT NULL,
    user_id                INTEGER NOT NULL,
    thread_id              INTEGER,
    plugin_id              TEXT NOT NULL,
    installation_revision  INTEGER NOT NULL,
    configuration_revision INTEGER NOT NULL,
    automated_tool         TEXT,
    telegram_bot           TEXT,
    may_export             INTEGER NOT NULL CHECK (may_export IN (0, 1)),
    source_url             TEXT NOT NULL,
    media_id               INTEGER NOT NULL,
    title                  TEXT NOT NULL,
    duration_seconds       INTEGER NOT NULL CHECK (duration_seconds > 0),
    cost_microdollars      INTEGER NOT NULL CHECK (cost_microdollars >= 0),
    reserved_bytes         INTEGER NOT NULL CHECK (reserved_bytes >= 0),
    created_at             INTEGER NOT NULL,
    updated_at             INTEGER NOT NULL,
    status                 TEXT NOT NULL,
    restarts               INTEGER NOT NULL,
    finished_at            INTEGER,
    error                  TEXT,
    message                TEXT,
    message_id             INTEGER CHECK (message_id > 0),
    size                   INTEGER,
    sha256                 TEXT,
    kept_until             INTEGER,
    CHECK (status IN ('queued', 'downloading', 'completed', 'failed', 'cancelled')
        OR kind = 'video' AND status IN ('merging', 'sending', 'delivery_unknown')
        OR kind = 'transcription' AND status IN ('converting', 'transcribing')),
    CHECK ((finished_at IS NOT NULL) = (status IN ('completed', 'failed', 'cancelled', 'delivery_unknown'))),
    CHECK ((error IS NOT NULL) = (status IN ('failed', 'cancelled', 'delivery_unknown'))),
    CHECK (status = 'completed' OR kept_until IS NULL AND message_id IS NULL)
) STRICT;
INSERT INTO jobs VALUES ('1c6a5d8ca42f594b74bf621d6704b1ae', 'transcription', 'aa0f52d4-7760-43e3-97f0-3b0d6521aad2', -1001234567890, 42, 7, 'hanori.bilibili', 1, 1, 'transcribe_audio', '424242', 0, 'https://www.bilibili.com/video/BV1stand1000?p=1', 10000001, 'Talk', 6, 600, 41943040, 1799517578427, 1799517580137, 'completed', 0, 1799517580137, NULL, NULL, NULL, 145, NULL, 1799603978427);
INSERT INTO jobs VALUES ('4e4f5dfbd8d4c876f4395e796de0c74a', 'video', 'aa0f52d4-7760-43e3-97f0-3b0d6521aad2', -1001234567890, 42, 7, 'hanori.bilibili', 1, 1, 'download_video', '424242', 1, 'https://www.bilibili.com/video/BV1stand1001?p=1', 10010001, 'Film', 6, 0, 91048576, 1799517580294, 1799517580301, 'downloading', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

CREATE TABLE resources (
    sequence   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    plugin_id  TEXT NOT NULL,
    parent_id  TEXT CHECK (parent_id <> id),  -- a child may be published before its parent
    updated_at INTEGER NOT NULL,
    record     BLOB NOT NULL  -- JSON
) STRICT;
INSERT INTO resources VALUES (1, 'e7de032cf42443db29f0619dcb099cab', 'test.site', NULL, 1799517581960, CAST('{"resource":{"id":"e7de032cf42443db29f0619dcb099cab","groupKey":"capture","dedupeKey":"e7de032cf42443db29f0619dcb099cab","kind":"file","primaryType":"other","traits":["downloadable"],"title":"capture","tracks":[{"id":"t","role":"primary","executor":"capture-file","captureKey":"notes","mime":"text/plain","extension":".bin"}],"state":"ready","capabilities":["download"],"technical":{"mime":"text/plain","container":"bin"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517581960,"updatedAt":1799517581960,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"origin":{"url":"$SITE","profile":""},"withheld":false}' AS BLOB));
INSERT INTO resources VALUES (2, 'ff31f6e136eb8ce3fc1604b5bb6a05bb', 'test.site', NULL, 1799517582024, CAST('{"resource":{"id":"ff31f6e136eb8ce3fc1604b5bb6a05bb","groupKey":"report","dedupeKey":"ff31f6e136eb8ce3fc1604b5bb6a05bb","kind":"file","primaryType":"other","traits":["downloadable"],"title":"report","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/report?signature=PLAINTEXT-signature","mime":"text/plain","extension":".txt"}],"state":"ready","capabilities":["download"],"technical":{"mime":"text/plain","container":"txt"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582024,"updatedAt":1799517582024,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"origin":{"url":"$SITE","profile":""},"withheld":false}' AS BLOB));
INSERT INTO resources VALUES (3, 'c87a7a2096d36268a0f288e28d7b319a', 'test.site', NULL, 1799517582473, CAST('{"resource":{"id":"c87a7a2096d36268a0f288e28d7b319a","groupKey":"album","dedupeKey":"c87a7a2096d36268a0f288e28d7b319a","kind":"media.collection","primaryType":"collection","traits":["hasChildren"],"title":"album","state":"ready","technical":{},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582473,"updatedAt":1799517582473,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"origin":{"url":"$SITE","profile":""},"withheld":false}' AS BLOB));
INSERT INTO resources VALUES (4, '66632010b626a94b4e0eb50b65bbfb65', 'test.site', 'c87a7a2096d36268a0f288e28d7b319a', 1799517582473, CAST('{"resource":{"id":"66632010b626a94b4e0eb50b65bbfb65","groupKey":"track","parentGroupKey":"album","parentId":"c87a7a2096d36268a0f288e28d7b319a","dedupeKey":"66632010b626a94b4e0eb50b65bbfb65","kind":"file","primaryType":"other","traits":["downloadable"],"title":"track","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/track?signature=PLAINTEXT-signature","extension":".bin"}],"state":"ready","capabilities":["download"],"technical":{"container":"bin"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582473,"updatedAt":1799517582473,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"origin":{"url":"$SITE","profile":""},"withheld":false}' AS BLOB));
INSERT INTO resources VALUES (5, 'ecb262fc8063fe49148e67bf258fd0d1', 'test.site', NULL, 1799517582617, CAST('{"resource":{"id":"ecb262fc8063fe49148e67bf258fd0d1","groupKey":"missing","dedupeKey":"ecb262fc8063fe49148e67bf258fd0d1","kind":"file","primaryType":"other","traits":["downloadable"],"title":"missing","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/missing?signature=PLAINTEXT-signature","extension":".bin"}],"state":"ready","capabilities":["download"],"technical":{"container":"bin"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582617,"updatedAt":1799517582617,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"origin":{"url":"$SITE","profile":""},"withheld":false}' AS BLOB));
INSERT INTO resources VALUES (7, 'b587fe17e3e42ef138c5bf74895f4e71', 'test.site', NULL, 1799517582789, CAST('{"resource":{"id":"b587fe17e3e42ef138c5bf74895f4e71","groupKey":"partial","dedupeKey":"b587fe17e3e42ef138c5bf74895f4e71","kind":"file","primaryType":"other","traits":["downloadable"],"title":"partial","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/partial?signature=PLAINTEXT-signature","extension":".bin","headers":{"X-Proof":"PLAINTEXT-header"}}],"state":"ready","capabilities":["download"],"technical":{"container":"bin"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582789,"updatedAt":1799517582789,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"origin":{"url":"$SITE","profile":""},"withheld":false}' AS BLOB));

CREATE TABLE downloads (
    sequence    INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    plugin_id   TEXT NOT NULL,
    resource_id TEXT NOT NULL,
    state       TEXT NOT NULL CHECK (state IN (
        'pending', 'resolving', 'downloading', 'processing', 'pausing', 'paused',
        'completed', 'failed', 'cancelled', 'interrupted'
    )),
    finished_at INTEGER,
    record      BLOB NOT NULL,  -- JSON, without its items
    CHECK ((finished_at IS NOT NULL) = (state IN ('completed', 'failed', 'cancelled')))
) STRICT;
INSERT INTO downloads VALUES (1, 'f7e1eb03a2d5f47729ad41df6477c5a9', 'test.site', 'ff31f6e136eb8ce3fc1604b5bb6a05bb', 'completed', 1799517582434, CAST('{"id":"f7e1eb03a2d5f47729ad41df6477c5a9","resourceId":"ff31f6e136eb8ce3fc1604b5bb6a05bb","resource":{"id":"ff31f6e136eb8ce3fc1604b5bb6a05bb","groupKey":"report","dedupeKey":"ff31f6e136eb8ce3fc1604b5bb6a05bb","kind":"file","primaryType":"other","traits":["downloadable"],"title":"report","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/report?signature=PLAINTEXT-signature","mime":"text/plain","extension":".txt"}],"state":"ready","capabilities":["download"],"technical":{"mime":"text/plain","container":"txt"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582024,"updatedAt":1799517582024,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","plan":{"inputs":[{"id":"t","executor":"http-file","url":"$SITE/report?signature=PLAINTEXT-signature","extension":".txt"}],"output":{"input":"t","extension":".txt"}},"state":"completed","attempts":1,"downloaded":11,"total":11,"createdAt":1799517582028,"updatedAt":1799517582434,"startedAt":1799517582030,"finishedAt":1799517582434,"saveDirectory":"$ROOT/downloads","outputPath":"$ROOT/downloads/report.txt","size":11,"sha256":"5e9bb4ad5ca9716041d232739241604b0db2064891472feb30ba08a52af85d8a"}' AS BLOB));
INSERT INTO downloads VALUES (2, '5e0fc0db36a4cb022ab5a13b33677f03', 'test.site', 'c87a7a2096d36268a0f288e28d7b319a', 'completed', 1799517582559, CAST('{"id":"5e0fc0db36a4cb022ab5a13b33677f03","resourceId":"c87a7a2096d36268a0f288e28d7b319a","resource":{"id":"c87a7a2096d36268a0f288e28d7b319a","groupKey":"album","dedupeKey":"c87a7a2096d36268a0f288e28d7b319a","kind":"media.collection","primaryType":"collection","traits":["hasChildren"],"title":"album","state":"ready","technical":{},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582467,"updatedAt":1799517582467,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","plan":{},"state":"completed","attempts":1,"downloaded":5,"total":5,"createdAt":1799517582478,"updatedAt":1799517582559,"startedAt":1799517582485,"finishedAt":1799517582559,"saveDirectory":"$ROOT/downloads","outputPath":"$ROOT/downloads/album","size":5}' AS BLOB));
INSERT INTO downloads VALUES (3, '0035e5e90f22dd164a5cad858871cab2', 'test.site', 'ecb262fc8063fe49148e67bf258fd0d1', 'failed', 1799517582697, CAST('{"id":"0035e5e90f22dd164a5cad858871cab2","resourceId":"ecb262fc8063fe49148e67bf258fd0d1","resource":{"id":"ecb262fc8063fe49148e67bf258fd0d1","groupKey":"missing","dedupeKey":"ecb262fc8063fe49148e67bf258fd0d1","kind":"file","primaryType":"other","traits":["downloadable"],"title":"missing","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/missing?signature=PLAINTEXT-signature","extension":".bin"}],"state":"ready","capabilities":["download"],"technical":{"container":"bin"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582617,"updatedAt":1799517582617,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","plan":{"inputs":[{"id":"t","executor":"http-file","url":"$SITE/missing?signature=PLAINTEXT-signature","extension":".bin"}],"output":{"input":"t","extension":".bin"}},"state":"failed","attempts":1,"createdAt":1799517582628,"updatedAt":1799517582697,"startedAt":1799517582632,"finishedAt":1799517582697,"saveDirectory":"$ROOT/downloads","error":"127.0.0.1 no longer has the file (HTTP 404). Open its page with `hostactors open ''$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment''` and resolve it again.","errorCode":"gone"}' AS BLOB));
INSERT INTO downloads VALUES (4, '269a3a5659f6205b7e6abceb415b04a2', 'test.site', 'b587fe17e3e42ef138c5bf74895f4e71', 'downloading', NULL, CAST('{"id":"269a3a5659f6205b7e6abceb415b04a2","resourceId":"b587fe17e3e42ef138c5bf74895f4e71","resource":{"id":"b587fe17e3e42ef138c5bf74895f4e71","groupKey":"partial","dedupeKey":"b587fe17e3e42ef138c5bf74895f4e71","kind":"file","primaryType":"other","traits":["downloadable"],"title":"partial","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/partial?signature=PLAINTEXT-signature","extension":".bin"}],"state":"ready","capabilities":["download"],"technical":{"container":"bin"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582789,"updatedAt":1799517582789,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","plan":{"inputs":[{"id":"t","executor":"http-file","url":"$SITE/partial?signature=PLAINTEXT-signature","extension":".bin"}],"output":{"input":"t","extension":".bin"}},"state":"downloading","resumable":true,"attempts":1,"downloaded":100,"total":200,"createdAt":1799517582791,"updatedAt":1799517583316,"startedAt":1799517582794,"saveDirectory":"$ROOT/downloads","tempPath":"$ROOT/downloads/.hostactors-269a3a5659f6205b7e6abceb415b04a2"}' AS BLOB));

CREATE TABLE download_items (
    task_id  TEXT NOT NULL REFERENCES downloads (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    record   BLOB NOT NULL,  -- JSON
    PRIMARY KEY (task_id, position)
) STRICT;
INSERT INTO download_items VALUES ('5e0fc0db36a4cb022ab5a13b33677f03', 0, CAST('{"resource":{"id":"66632010b626a94b4e0eb50b65bbfb65","groupKey":"track","parentGroupKey":"album","parentId":"c87a7a2096d36268a0f288e28d7b319a","dedupeKey":"66632010b626a94b4e0eb50b65bbfb65","kind":"file","primaryType":"other","traits":["downloadable"],"title":"track","tracks":[{"id":"t","role":"primary","executor":"http-file","url":"$SITE/track?signature=PLAINTEXT-signature","extension":".bin"}],"state":"ready","capabilities":["download"],"technical":{"container":"bin"},"lifecycle":{"schemaVersion":1,"discoveredAt":1799517582473,"updatedAt":1799517582473,"availability":"available"},"source":{"pluginId":"test.site","pluginVersion":"1.0.0","pluginDigest":"8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b","pageUrl":"$SITE/?session=PLAINTEXT-query#access_token=PLAINTEXT-fragment","domain":"127.0.0.1"}},"plan":{"inputs":[{"id":"t","executor":"http-file","url":"$SITE/track?signature=PLAINTEXT-signature","extension":".bin"}],"output":{"input":"t","extension":".bin"}},"state":"completed","outputPath":"$ROOT/downloads/album/track.bin","size":5,"sha256":"2bb8bf7259c4ea0edaef5b8552247e06dde993959d3d33e4a2b32f32e1144c0a"}' AS BLOB));

CREATE TABLE artifacts (
    id         TEXT PRIMARY KEY,
    created_at INTEGER NOT NULL,
    record     BLOB NOT NULL  -- JSON
) STRICT, WITHOUT ROWID;
INSERT INTO artifacts VALUES ('040939d427bbe2367be838867b2a9533', 1799517582485, CAST('{"id":"040939d427bbe2367be838867b2a9533","execution_id":"84c65136927b081bb00f0a9c4d75f34c","plugin_id":"test.site","resource_id":"c87a7a2096d36268a0f288e28d7b319a","mime":"application/octet-stream","created_at":1799517582485,"task_id":"5e0fc0db36a4cb022ab5a13b33677f03"}' AS BLOB));
INSERT INTO artifacts VALUES ('3793052c7eeed939abc804bae2c54e36', 1799517582631, CAST('{"id":"3793052c7eeed939abc804bae2c54e36","execution_id":"76fa85bb7147badf77c348736bd1299d","plugin_id":"test.site","resource_id":"ecb262fc8063fe49148e67bf258fd0d1","mime":"application/octet-stream","created_at":1799517582631,"task_id":"0035e5e90f22dd164a5cad858871cab2"}' AS BLOB));
INSERT INTO artifacts VALUES ('6df99d4ceb245db08a3e4d5bbb4c54e7', 1799517582793, CAST('{"id":"6df99d4ceb245db08a3e4d5bbb4c54e7","execution_id":"93d1ca4de98e3dc6cf1e720984dd6fb7","plugin_id":"test.site","resource_id":"b587fe17e3e42ef138c5bf74895f4e71","mime":"application/octet-stream","created_at":1799517582793,"task_id":"269a3a5659f6205b7e6abceb415b04a2"}' AS BLOB));
INSERT INTO artifacts VALUES ('7aee1b6d5459bd12cb7e875bd5ec1351', 1799517581964, CAST('{"id":"7aee1b6d5459bd12cb7e875bd5ec1351","execution_id":"e7783344077295ea7d60bfcee4c4f18b","plugin_id":"test.site","resource_id":"e7de032cf42443db29f0619dcb099cab","mime":"text/plain","created_at":1799517581964,"capture_key":"notes","capture_expires_at":1799603981891}' AS BLOB));
INSERT INTO artifacts VALUES ('dd6c446e482b90176b1d193e7d0063ac', 1799517582030, CAST('{"id":"dd6c446e482b90176b1d193e7d0063ac","execution_id":"c03e3b378256bcd967397997e9524819","plugin_id":"test.site","resource_id":"ff31f6e136eb8ce3fc1604b5bb6a05bb","mime":"text/plain","created_at":1799517582030,"task_id":"f7e1eb03a2d5f47729ad41df6477c5a9"}' AS BLOB));

CREATE TABLE plugin_versions (
    id          INTEGER PRIMARY KEY,
    plugin_id   TEXT NOT NULL,
    digest      TEXT NOT NULL,
    source      TEXT NOT NULL CHECK (source IN ('builtin', 'git', 'folder', 'archive')),
    location    TEXT NOT NULL,
    git_commit  TEXT NOT NULL CHECK ((source = 'git') = (length(git_commit) = 40)),
    name        TEXT NOT NULL,
    version     TEXT NOT NULL,
    imported    INTEGER NOT NULL CHECK (imported IN (0, 1)),
    permissions BLOB NOT NULL,  -- JSON
    manifest    BLOB NOT NULL,  -- JSON
    UNIQUE (plugin_id, digest, location, git_commit)
) STRICT;
INSERT INTO plugin_versions VALUES (1, 'test.site', '8873cc5498a5c1df5cdacfd1c109922fae651718e57e36647eb8f2b17847683b', 'folder', '$ROOT/site', '', 'Test site', '1.0.0', 0, CAST('["work on 127.0.0.1","see the URLs and headers of responses","save what the site sends to disk","add resources to your library","run its own script in the site''s pages, with your login","exchange messages between those pages and the host","start downloads","let scripts and agents call its operations that only read","let scripts and agents call write (effects: page)","let scripts and agents call publish (effects: read, publish, download)"]' AS BLOB), CAST('{"id":"test.site","name":"Test site","version":"1.0.0","apiVersion":1,"runtime":"javascript","permissions":{"domains":["127.0.0.1"],"capabilities":["inject-page-script","page-bridge","emit-resource","enqueue-download","observe-response","capture-response-body"]},"entry":"main.js","pageScripts":[{"id":"page","entry":"page.js","match":[{"host":"127.0.0.1"}],"bridge":true}],"settingsSchema":{"properties":{"pin":{"type":"string","x-sensitive":true},"color":{"type":"string"}}},"operations":{"read":{"name":"Example","category":"custom","pageScript":"page","inputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"outputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"effects":["read"],"safeRetry":true,"automation":true,"persistResult":true},"write":{"name":"Example","category":"custom","pageScript":"page","inputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"outputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"effects":["page"],"automation":true,"persistResult":true},"publish":{"name":"Example","category":"custom","pageScript":"page","inputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"outputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"effects":["read","publish","download"],"automation":true,"persistResult":true},"slow":{"name":"Example","category":"custom","pageScript":"page","inputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"outputSchema":{"type":"object","additionalProperties":false,"properties":{"text":{"type":"string","x-persist":true},"json":{"type":"string"}}},"effects":["read"],"automation":true,"persistResult":true}}}' AS BLOB));
INSERT INTO plugin_versions VALUES (2, 'opentabs.notes', '9ab9d7b29809887fd01773a38eec1a301cfa4aea33a1de5a6fb7ff9f7cde2238', 'folder', '$ROOT/notes', '', 'Notes', '0.3.1', 1, CAST('["work on notes.test","work on *.notes.test","run its own script in the site''s pages, with your login","exchange messages between those pages and the host"]' AS BLOB), CAST('{"id":"opentabs.notes","name":"Notes","version":"0.3.1","apiVersion":1,"runtime":"javascript","permissions":{"domains":["notes.test","*.notes.test"],"capabilities":["inject-page-script","page-bridge"]},"description":"Notes","pageScripts":[{"id":"page","entry":"page.js","match":[{"host":"notes.test"},{"host":"*.notes.test"}],"bridge":true}],"settingsSchema":{"properties":{"apiKey":{"type":"string"},"instanceUrl":{"type":"string"}}},"operations":{"get":{"name":"get","category":"detail","pageScript":"page","inputSchema":{"type":"object","required":[]},"outputSchema":{"type":"object","properties":{"id":{"type":["string","null"]}},"required":["id"]},"effects":["read","page"]}}}' AS BLOB));
INSERT INTO plugin_versions VALUES (3, 'test.greeter', '58c7a8364b724f82243e4138f8ab9da600025caf9051abfd39a7975fb70d13ce', 'folder', '$ROOT/greeter', '', 'Greeter', '1.0.0', 0, CAST('["run its own code on this computer, with access to the network","ask for the secret token"]' AS BLOB), CAST('{"apiVersion":1,"id":"test.greeter","name":"Greeter","version":"1.0.0","description":"For tests.","author":"Tests","config":[{"key":"greeting","label":"Greeting","type":"string"},{"key":"token","label":"Token","type":"string","secret":true}]}' AS BLOB));
INSERT INTO plugin_versions VALUES (4, 'hanori.bilibili', '9158457e6425f95be694ac2f1fcb45a175228ecba822bf1c47668776138afb9d', 'builtin', '', '', 'Bilibili', '1.2.0', 0, CAST('["ask for the secret cookie","ask for the secret asrApiKey","log in to an account by QR code"]' AS BLOB), CAST('{"apiVersion":1,"id":"hanori.bilibili","name":"Bilibili","version":"1.2.0","description":"Looks up and searches Bilibili videos and reads their subtitles. On an admin''s request it also sends a video to the chat, or has its sound transcribed.","author":"hostactors","config":[{"key":"cookie","label":"Cookie","type":"text","description":"Set by the QR login, or pasted from a logged-in browser. It is sent to api.bilibili.com only.","secret":true},{"key":"downloadEnabled","label":"Allow downloads","type":"boolean","description":"Lets admins have videos sent to their chat. Needs the cookie.","default":false},{"key":"downloadMaxSeconds","label":"Longest video (seconds)","type":"integer","description":"Longer videos are refused.","min":1,"max":1000000,"default":600},{"key":"downloadMaxMb","label":"Largest video (MB)","type":"integer","description":"The best picture that fits is chosen. Telegram takes at most 50 MB.","min":1,"max":1000000,"default":45},{"key":"downloadDailyJobs","label":"Downloads a day","type":"integer","description":"For each user and UTC day. Failed and cancelled ones count.","min":1,"max":1000000,"default":5},{"key":"downloadCacheMinutes","label":"Keep videos for (minutes)","type":"integer","description":"Then the copy on this computer is deleted. Sent messages stay.","min":1,"max":1000000,"default":30},{"key":"downloadCacheMb","label":"Cache (MB)","type":"integer","description":"Each unfinished download reserves twice the largest video, plus 1 MiB.","min":1,"max":1000000000,"default":512},{"key":"downloadMinFreeMb","label":"Keep free on disk (MB)","type":"integer","description":"A download that could leave less is refused.","min":0,"max":1000000000,"default":1024},{"key":"asrEnabled","label":"Allow transcription","type":"boolean","description":"Lets admins have a video without subtitles transcribed. Needs the cookie, the approval, the key and a price.","default":false},{"key":"asrTransferApproved","label":"Approve sending audio","type":"boolean","description":"You agree that a video''s sound is sent to the transcription service.","default":false},{"key":"asrBaseUrl","label":"Transcription service","type":"string","description":"The base URL of an OpenAI-compatible API: HTTPS, or HTTP on this computer.","max":2000,"default":"https://api.openai.com/v1"},{"key":"asrApiKey","label":"Transcription key","type":"string","description":"It is sent to the transcription service only.","secret":true},{"key":"asrModel","label":"Transcription model","type":"string","description":"It must give timed segments.","min":1,"max":200,"default":"whisper-1"},{"key":"asrLanguage","label":"Spoken language","type":"string","description":"An ISO 639-1 code such as zh. Without it the service guesses.","max":35},{"key":"asrMaxSeconds","label":"Longest transcription (seconds)","type":"integer","description":"Longer videos are refused. At most 652 seconds fit in one upload.","min":1,"max":1000000,"default":300},{"key":"asrDailyJobs","label":"Transcriptions a day","type":"integer","description":"For each user and UTC day. Failed and cancelled ones count.","min":1,"max":1000000,"default":3},{"key":"asrDailyMinutes","label":"Minutes a day","type":"integer","description":"For the whole Bot and UTC day.","min":1,"max":1000000,"default":10},{"key":"asrCostPerMinute","label":"Price of a minute (USD)","type":"number","description":"What the service charges. Transcription stays off while this is 0.","min":0,"max":1000,"default":0},{"key":"asrDailyCost","label":"Budget for a day (USD)","type":"number","description":"For the whole Bot and UTC day, by the price above.","min":0,"max":1000000,"default":1},{"key":"asrAllowExport","label":"Allow export","type":"boolean","description":"Lets the host''s admin save a transcript as SRT or WebVTT.","default":false}],"login":{"type":"qr"}}' AS BLOB));

CREATE TABLE plugin_installations (
    plugin_id TEXT PRIMARY KEY,
    kind      TEXT NOT NULL CHECK (kind IN ('page', 'session')),
    revision  INTEGER NOT NULL CHECK (revision >= 1),
    installed INTEGER NOT NULL CHECK (installed IN (0, 1)),
    current   INTEGER NOT NULL REFERENCES plugin_versions,
    previous  INTEGER REFERENCES plugin_versions CHECK (previous IS NULL OR installed)
) STRICT, WITHOUT ROWID;
INSERT INTO plugin_installations VALUES ('hanori.bilibili', 'session', 1, 1, 4, NULL);
INSERT INTO plugin_installations VALUES ('opentabs.notes', 'page', 1, 1, 2, NULL);
INSERT INTO plugin_installations VALUES ('test.greeter', 'session', 1, 1, 3, NULL);
INSERT INTO plugin_installations VALUES ('test.site', 'page', 1, 1, 1, NULL);

CREATE TABLE plugin_preferences (
    plugin_id   TEXT PRIMARY KEY,
    preferences BLOB NOT NULL  -- JSON
) STRICT, WITHOUT ROWID;
INSERT INTO plugin_preferences VALUES ('builtin.page', CAST('{"revision":1,"sites":["docs.test"]}' AS BLOB));
INSERT INTO plugin_preferences VALUES ('opentabs.notes', CAST('{"revision":2,"enabled":false,"settings":{"apiKey":"PLAINTEXT-api-key","instanceUrl":"https://notes.test/base"}}' AS BLOB));
INSERT INTO plugin_preferences VALUES ('test.site', CAST('{"revision":2,"sites":["added.test"],"settings":{"pin":"PLAINTEXT-pin","color":"red"}}' AS BLOB));

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL  -- JSON
) STRICT, WITHOUT ROWID;
INSERT INTO settings VALUES ('automation', CAST('{"opentabs.notes":{"plugin":"on"},"test.site":{"operations":{"slow":"ask"}}}' AS BLOB));
INSERT INTO settings VALUES ('bridge', CAST('{"key":"pB/wbF0aCsI0hlIdpJw62gfLKHFvK4+4r4Rzyn+47m0=","port":26815}' AS BLOB));
INSERT INTO settings VALUES ('download_folder', CAST('"$ROOT/downloads"' AS BLOB));
INSERT INTO settings VALUES ('pairings', CAST('[{"profile":"work","key":"37498582b4f8a4be50547c77bbaf87b24f5b3dcc26b227f3565bf504b284ff6e","revoked":false}]' AS BLOB));
INSERT INTO settings VALUES ('port', CAST('39681' AS BLOB));
INSERT INTO settings VALUES ('retention', CAST('{"historyDays":20,"resultHours":12}' AS BLOB));

CREATE INDEX executions_by_batch ON executions (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX executions_by_retry_root ON executions (retry_root) WHERE retry_root IS NOT NULL;
CREATE TRIGGER terminal_states_stay BEFORE UPDATE OF state ON executions
WHEN old.state <> new.state AND old.state <> 'queued' AND old.state <> 'running'
BEGIN SELECT raise(ABORT, 'a terminal state never changes'); END;
CREATE INDEX links_by_target ON links (target);
CREATE INDEX remnants_by_batch ON remnants (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX remnants_by_expiry ON remnants (expires_at);
CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires_at);
CREATE TRIGGER execution_added AFTER INSERT ON executions BEGIN
    UPDATE usage SET records = records + 1, records_bytes = records_bytes + length(new.body);
    INSERT INTO tallies VALUES (new.plugin_id, new.operation_id, new.source, new.state, 1)
    ON CONFLICT DO UPDATE SET records = records + 1;
END;
CREATE TRIGGER execution_changed AFTER UPDATE OF body ON executions BEGIN
    UPDATE usage SET records_bytes = records_bytes + length(new.body) - length(old.body);
    INSERT INTO tallies VALUES
        (old.plugin_id, old.operation_id, old.source, old.state, -1),
        (new.plugin_id, new.operation_id, new.source, new.state, 1)
    ON CONFLICT DO UPDATE SET records = records + excluded.records;
END;
CREATE TRIGGER execution_removed AFTER DELETE ON executions BEGIN
    UPDATE usage SET records = records - 1, records_bytes = records_bytes - length(old.body);
    UPDATE tallies SET records = records - 1
    WHERE (plugin_id, operation_id, source, state) = (old.plugin_id, old.operation_id, old.source, old.state);
END;
CREATE TRIGGER result_added AFTER INSERT ON results BEGIN
    UPDATE usage SET results = results + 1, results_bytes = results_bytes + new.bytes;
END;
CREATE TRIGGER result_removed AFTER DELETE ON results BEGIN
    UPDATE usage SET results = results - 1, results_bytes = results_bytes - old.bytes;
    DELETE FROM links WHERE seq = old.seq AND kind = 'artifact';
END;
CREATE INDEX jobs_by_bot ON jobs (bot_id, kind, created_at);
CREATE INDEX jobs_by_finish ON jobs (finished_at);
CREATE INDEX jobs_with_files ON jobs (kept_until) WHERE kept_until IS NOT NULL;
CREATE INDEX resources_by_parent ON resources (parent_id, plugin_id, id);
CREATE INDEX resources_by_age ON resources (updated_at);
CREATE INDEX downloads_by_resource ON downloads (resource_id);
CREATE INDEX downloads_by_finish ON downloads (finished_at, resource_id);
CREATE INDEX artifacts_by_age ON artifacts (created_at);
