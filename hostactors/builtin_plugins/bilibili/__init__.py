"""The built-in session plugin `hanori.bilibili`. It is imported when a Bot first uses it.

`runtime` is the entry point. `api` sends every API request and is the only module that sends the cookie.
`videos`, `subtitles`, `search` and `login` are read-only. `job_tools` creates download and transcription jobs
(see `hostactors.media_jobs`), which `job_handlers` runs on the DASH streams that `streams` selects.

Failures are `RefusedError`s whose messages contain no text from the site.
"""
