import random
import subprocess

import pytest

from hostactors.media_jobs.transcripts import Cue, PageRequest, Transcript, get_page, render_subtitles
from hostactors.session_plugins.text import get_utf16_length


@pytest.mark.parametrize("seed", range(10))
def test_pages_are_bounded_and_contain_each_matching_cue_once(seed):
    rng = random.Random(seed)
    texts = [rng.choice(["Straße ", "猫", "🐱"]) * rng.choice([0, 1, 300, 2001]) for _ in range(100)]
    transcript = Transcript("de", [Cue(0, 1, text) for text in texts])
    query, limit = rng.choice(["", "STRASSE"]), rng.randint(1, 40)
    offset, cue_indexes = 0, []
    while offset is not None:
        page = get_page(transcript, PageRequest(offset=offset, limit=limit, query=query))
        assert 0 < len(page["cues"]) <= limit
        assert sum(get_utf16_length(cue["text"]) for cue in page["cues"]) <= 4000
        assert page["textTruncated"] == any(cue["text"] != texts[cue["cueIndex"]] for cue in page["cues"])
        cue_indexes += [cue["cueIndex"] for cue in page["cues"]]
        offset = page["nextOffset"]
    assert cue_indexes == [index for index, text in enumerate(texts) if not query or "Straße" in text]


@pytest.mark.parametrize("subtitle_format", ["srt", "vtt"])
def test_ffprobe_reads_exactly_the_rendered_cues(tmp_path, subtitle_format):
    injected_text = "a\n\n9\n00:00:05,000 --> 00:00:06,000\n<b>b"
    cues = [Cue.from_seconds(*cue) for cue in [(0.5, 2, injected_text), (2, 3, " "), (3725.25, 3726, "再见")]]
    path = tmp_path / f"talk.{subtitle_format}"
    path.write_text(render_subtitles(Transcript(None, cues, "chunk"), subtitle_format), "utf-8")
    command = [
        "ffprobe",
        "-v",
        "error",
        "-show_entries",
        "packet=pts,duration",
        "-of",
        "compact=p=0:nk=1",
        path,
    ]
    packets = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert [packet.split("|")[:2] for packet in packets] == [["500", "1500"], ["3725250", "750"]]
    assert "<b>" not in path.read_text("utf-8")
