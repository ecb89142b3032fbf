"""Validation of the ffmpeg arguments in a `plugin.ffmpeg` step.

ffmpeg runs in the task's work directory, so relative file names are safe. Any reference to another
location is rejected, including one that is quoted or escaped inside a filter graph.
"""

import re
from collections.abc import Sequence

from hostactors.downloads.engine.ffmpeg import INPUT, OUTPUT
from hostactors.limits.downloads import DOWNLOAD_LIMITS

_QUOTING = re.compile(r"""[\\'"]""")
#: Matches the start of a value inside an argument.
_VALUE_START = r"(?:^|[=:,;|\]])\s*"
_EXTERNAL_PATH = re.compile(rf"{_VALUE_START}[/~]|\.\./|/\.\.|{_VALUE_START}\.\.(?!\.)|://")
_PROTOCOL = re.compile(
    rf"{_VALUE_START}(?:amqp|async|bluray|cache|concatf?|crypto|data|fd|ffrtmp\w*|file|ftp|gophers?|hls|http\w*"
    r"|icecast|ip[fn]s|md5|mms\w|pipe|prompeg|rist|rtmp\w*|rtp|rtsps?|sctp|sftp|smb|srtp?|subfile|tcp|tee"
    r"|d?tls|udp\w*|unix|zmq)(?:[:+]|,,)",
    re.I,
)
_FORBIDDEN_OPTION = re.compile(
    r"-(?:/.*|\w*script\w*|report|\w*attach\w*|\w+_(?:white|black)list|safe|progress|lavfi_?file|\w?pre"
    r"|enable_drefs|use_absolute_path)(?::.*)?",
    re.I | re.S,
)
#: Filters that open files, sockets or libraries, or read commands from a file.
_FORBIDDEN_FILTER = re.compile(
    r"(?:^|[,;\]])\s*(?:a?movie|a?zmq|a?sendcmd|ladspa|lv2|frei0r\w*)\s*(?:[=@,;\[]|$)"
)
#: Formats that are devices, or that open further files.
_FORBIDDEN_FORMAT = re.compile(
    r"lavfi|concat|tee|fifo|hls|dash|rts?p\w*|sap|alsa|oss|pulse|sndio|jack|openal|v4l2|video4linux2?|fbdev"
    r"|x11grab|kmsgrab|xv|sdl2?|opengl|caca|avfoundation|audiotoolbox",
    re.I,
)


def find_violation(arguments: Sequence[str], input_count: int) -> str:
    """Return the first rule that `arguments` violate, or an empty string."""
    if not 0 < len(arguments) <= DOWNLOAD_LIMITS.ffmpeg_arguments_max:
        return f"args must have 1 to {DOWNLOAD_LIMITS.ffmpeg_arguments_max} items, got {len(arguments)}"
    if arguments[-1] != OUTPUT:
        return f"the last item of args must be {OUTPUT}"
    if "-i" not in arguments[:-2]:
        return "args must specify an input with -i"
    for previous_argument, argument in zip(("", *arguments), arguments[:-1], strict=False):
        placeholder, unquoted_argument = INPUT.fullmatch(argument), _QUOTING.sub("", argument)
        if previous_argument == "-i":
            if not placeholder or int(placeholder[1]) >= input_count:
                return "each value of -i must be {{input.N}}, where N is an index into inputs"
        elif placeholder or argument == OUTPUT or "\0" in argument:
            return "a placeholder is valid only after -i or as the last item, and NUL is invalid"
        elif _EXTERNAL_PATH.search(unquoted_argument) or _PROTOCOL.search(unquoted_argument):
            return "args must not contain a URL, an absolute path or a parent path"
        elif (
            _FORBIDDEN_OPTION.fullmatch(argument)
            or _FORBIDDEN_FILTER.search(unquoted_argument)
            or (previous_argument == "-f" and _FORBIDDEN_FORMAT.search(argument))
        ):
            return "args must not use scripts, reports, attachments, devices or other files"
    return ""
