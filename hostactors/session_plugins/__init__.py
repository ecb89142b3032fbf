"""Session plugins (Hanori plugin API v1): server-side tools, search providers and QR login.

A *Bot* is a name under which plugins are configured and enabled. An *instance* is one installed plugin with
one Bot's configuration; a change to either stops the instance and all its calls. Each instance has a
*runtime* that executes the plugin's code: a Node worker, or Python for a built-in plugin. For each reply, a
bot opens a *session* for a `ChatUser` (the plugin API's `actor`), and receives the tools of every enabled
plugin that this user may call.

A runtime only forwards calls. The contract is enforced outside it, once for all runtimes.
"""
