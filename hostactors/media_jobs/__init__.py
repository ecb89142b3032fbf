"""Media jobs: downloads and transcriptions that outlive the tool call that starts them, and the host process.

A job belongs to one Bot, chat, user and topic. `JobManager` admits it against a `JobQuota` and starts a
`JobRunner`, which commits each status before the step begins. `states` defines the transitions after a
failure or a restart. A built-in plugin supplies the `JobHandler`, which may use the service clients
`telegram` and `transcription`. Those are imported on first use.
"""
