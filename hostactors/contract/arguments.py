"""The base types of command arguments."""

from typing import Annotated

from msgspec import Meta, Struct


class Arguments(Struct, rename="camel", forbid_unknown_fields=True, frozen=True, kw_only=True):
    """The base class of command arguments. An optional argument has a default, and null is rejected."""


#: A name or an ID. As an optional argument it defaults to "", which a caller cannot send.
Name = Annotated[str, Meta(pattern=r"\S", max_length=512)]
