"""The pages and files of the test wiki."""

ARTICLE = """\
An '''actor''' is a unit of [[Mailbox|computation]] that shares ''no'' memory.

== Rules ==
# Handle one message at a time.
# Then do any of these:
#* send messages
#* start actors

== Limits ==
{| class="wikitable"
|+ Mailbox sizes
! rowspan=2 | Pool !! colspan=2 | Calls
|-
! Active !! Running
|-
| rowspan=2 | pages || 256 || 8
|-
| 64 || 2
|}

== Example ==
<pre>
while True:
    handle(inbox.receive())
</pre>

[[File:Notes 1.txt]] [[File:Never uploaded.txt]]
[[Category:Concurrency]]
"""
FILES = {f"Notes_{n}.txt": f"Notes, part {n}.\n".encode() * 5000 * n for n in range(1, 7)}
LONG_TEXT = "\n\n".join(f"Paragraph {n}. " + "演员模型 🎭 " * 40 for n in range(200)).strip()
#: Each takes over 700 bytes in a URL, so a hundred of them exceed the size limit of a result.
LONG_TITLES = [f"{n:03} {'长' * 80}" for n in range(70)]

PAGES = {
    "Mailbox": "A queue that an actor reads. [[Category:Concurrency]]",
    "Actor model": ARTICLE,
    "Actors": "#REDIRECT [[Actor model]]",
    "Q&A / 100% sure?": "Questions about an actor. [[Category:Concurrency]]",
    "Long read": LONG_TEXT,
    "Attachments": " ".join(f"[[File:{name}]]" for name in FILES),
} | dict.fromkeys(LONG_TITLES, "A longwinded title. [[Category:Long]]")
