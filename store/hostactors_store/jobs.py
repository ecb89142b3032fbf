"""Records of media jobs. They contain no secret and no signed URL."""

from typing import Any, Literal

from apsw import Connection
from msgspec import Struct
from msgspec.structs import asdict, astuple

JobKind = Literal["video", "transcription"]
JobStatus = Literal[
    "queued",
    "downloading",
    "merging",
    "sending",
    "converting",
    "transcribing",
    "completed",
    "failed",
    "cancelled",
    "delivery_unknown",
]

_DAY_MS = 86_400_000


class Job(Struct, frozen=True, kw_only=True):
    id: str
    kind: JobKind
    bot_id: str
    chat_id: int
    user_id: int
    thread_id: int | None

    # The conditions of admission. The job stops if one of them changes.
    plugin_id: str
    installation_revision: int
    configuration_revision: int
    #: The tool that created the job. None if automation was disabled for it at that time.
    automated_tool: str | None
    #: The Telegram bot ID, which is the public prefix of its token. None if nothing is sent.
    telegram_bot: str | None
    #: Whether the host's admin may export the result.
    may_export: bool

    source_url: str
    #: Changes when the site replaces the media at `source_url`.
    media_id: int
    title: str
    duration_seconds: int
    #: The reserved cost. Reset to 0 if the job fails with a rejection that was not billed.
    cost_microdollars: int
    #: The peak disk usage of the job's files.
    reserved_bytes: int

    created_at: int
    updated_at: int
    status: JobStatus = "queued"
    restarts: int = 0
    finished_at: int | None = None
    error: str | None = None
    message: str | None = None
    message_id: int | None = None
    size: int | None = None
    sha256: str | None = None
    #: When the result file expires. None if there is no file.
    kept_until: int | None = None

    @property
    def owner_key(self) -> tuple[str, int, int, int | None]:
        return self.bot_id, self.chat_id, self.user_id, self.thread_id

    @property
    def revisions(self) -> tuple[int, int]:
        return self.installation_revision, self.configuration_revision

    @property
    def is_finished(self) -> bool:
        return self.finished_at is not None

    @property
    def is_artifact(self) -> bool:
        return self.kind == "video" and self.status == "completed" and self.message_id is None

    def has_file(self, now: int) -> bool:
        return self.kept_until is not None and now < self.kept_until


class QuotaUsage(Struct, frozen=True):
    """A Bot's usage for one job kind. Daily totals include failed and cancelled jobs."""

    daily_user_jobs: int
    #: Counts only jobs that have a reserved cost.
    daily_seconds: int
    daily_microdollars: int
    #: Reserved by unfinished jobs, or occupied by retained files.
    cache_bytes: int


def _select_jobs(db: Connection, clauses: str, parameters: dict[str, Any]) -> list[Job]:
    rows = db.execute(f"SELECT * FROM jobs {clauses}", parameters)
    return [Job(**dict(zip(Job.__struct_fields__, row, strict=True))) for row in rows]


def insert_job(db: Connection, job: Job) -> None:
    db.execute(f"INSERT INTO jobs VALUES ({', '.join('?' * len(Job.__struct_fields__))})", astuple(job))


def update_job(db: Connection, job: Job) -> None:
    """Write the mutable fields of `job`, unless its stored record is already finished."""
    db.execute(
        """UPDATE jobs SET updated_at = :updated_at, status = :status, restarts = :restarts,
            finished_at = :finished_at, error = :error, message = :message, message_id = :message_id,
            size = :size, sha256 = :sha256, kept_until = :kept_until, cost_microdollars = :cost_microdollars
        WHERE id = :id AND finished_at IS NULL""",
        asdict(job),
    )


def find_job(db: Connection, job_id: str) -> Job | None:
    return next(iter(_select_jobs(db, "WHERE id = :id", {"id": job_id})), None)


def list_unfinished(db: Connection) -> list[Job]:
    """Return the unfinished jobs, oldest first."""
    return _select_jobs(db, "WHERE finished_at IS NULL ORDER BY rowid", {})


def list_jobs(db: Connection, bot_id: str | None, offset: int, limit: int) -> tuple[list[Job], int]:
    """Return a page of jobs, newest first, and the total count. A `bot_id` of None selects all Bots."""
    where_clause = "WHERE :bot IS NULL OR bot_id = :bot"
    clauses = f"{where_clause} ORDER BY rowid DESC LIMIT :limit OFFSET :offset"
    total_count = db.execute(f"SELECT count(*) FROM jobs {where_clause}", {"bot": bot_id}).get
    return _select_jobs(db, clauses, {"bot": bot_id, "limit": limit, "offset": offset}), total_count


def list_duplicates(db: Connection, job: Job) -> list[Job]:
    """Return the jobs with the owner, media and revisions of `job`, newest first.

    A `sending` job continues after a configuration change, so it matches regardless of its revisions.
    """
    return _select_jobs(
        db,
        """WHERE (bot_id, chat_id, user_id, thread_id) IS (:bot_id, :chat_id, :user_id, :thread_id)
            AND (kind, plugin_id, source_url, media_id) = (:kind, :plugin_id, :source_url, :media_id)
            AND (status = 'sending' OR installation_revision = :installation_revision
                AND configuration_revision = :configuration_revision)
        ORDER BY rowid DESC""",
        asdict(job),
    )


def get_usage(db: Connection, job: Job) -> QuotaUsage:
    """Return the usage for the Bot, user and kind of `job`, on the UTC day of its `created_at`."""
    totals = db.execute(
        """SELECT count(*) FILTER (WHERE created_at >= :midnight AND user_id = :user_id),
            total(duration_seconds) FILTER (WHERE created_at >= :midnight AND cost_microdollars > 0),
            total(cost_microdollars) FILTER (WHERE created_at >= :midnight),
            total(CASE
                WHEN finished_at IS NULL THEN reserved_bytes WHEN kept_until > :created_at THEN size
            END)
        FROM jobs WHERE bot_id = :bot_id AND kind = :kind""",
        {**asdict(job), "midnight": job.created_at - job.created_at % _DAY_MS},
    ).get
    return QuotaUsage(*map(int, totals))


def expire_jobs(db: Connection, now: int, retention_ms: int) -> bool:
    """Clear each `kept_until` that has passed, and delete records older than `retention_ms`.

    Return True if a row changed.
    """
    change_count = db.total_changes()
    db.execute("UPDATE jobs SET kept_until = NULL WHERE kept_until <= ?", (now,))
    db.execute("DELETE FROM jobs WHERE finished_at <= ? AND kept_until IS NULL", (now - retention_ms,))
    return db.total_changes() > change_count


def get_next_expiry(db: Connection, retention_ms: int) -> int | None:
    next_expiry: int | None = db.execute(
        """SELECT min(expires_at) FROM (
            SELECT min(kept_until) AS expires_at FROM jobs WHERE kept_until IS NOT NULL
            UNION ALL
            SELECT min(finished_at) + ? FROM jobs WHERE finished_at IS NOT NULL AND kept_until IS NULL
        )""",
        (retention_ms,),
    ).get
    return next_expiry


def list_ids_with_files(db: Connection) -> set[str]:
    query = (
        "SELECT id FROM jobs WHERE finished_at IS NULL UNION SELECT id FROM jobs WHERE kept_until IS NOT NULL"
    )
    return {job_id for (job_id,) in db.execute(query)}
