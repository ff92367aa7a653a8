from hypothesis import example, given, settings
from hypothesis import strategies as st

from reconvene.domain.limits import OUTPUT_TAIL_BYTES
from reconvene.domain.work import TRUNCATED
from reconvene.reconciler.agent.transcript import Masker, Transcript

SECRET = "hunter2-Zürich"


def transcribe(printed, looks, window):
    """The text after each look at the output, the last of them when the script has ended."""
    transcript, seen = Transcript(Masker([SECRET])), []
    for total in [*sorted(looks), len(printed)]:
        transcript.take(total, printed[:total][-window:], final=len(seen) == len(looks))
        seen.append(transcript.text)
    return seen


@settings(deadline=None, database=None)
@given(st.lists(st.integers(0, 60), max_size=6), st.integers(1, 80))
@example([12], 4)
def test_no_part_of_a_secret_shows_however_the_output_is_cut_up(looks, window):
    printed = f"+ echo {SECRET}\n{SECRET}{SECRET} .......\n".encode()
    for text in transcribe(printed, looks, window):
        assert not any(SECRET[at : at + 4] in text for at in range(len(SECRET) - 3))


@settings(deadline=None, database=None)
@given(st.lists(st.integers(0, 20), max_size=6))
def test_text_that_is_split_inside_a_character_or_only_begins_like_a_secret_arrives_whole(looks):
    assert transcribe("grüße 日本語 hunt".encode(), looks, 100)[-1] == "grüße 日本語 hunt"


def test_long_output_is_a_marked_and_bounded_tail():
    (text,) = transcribe(b"\xff" * 100_000 + b"the end", [], 2 * OUTPUT_TAIL_BYTES)
    assert (text.startswith(TRUNCATED), text.endswith("\ufffdthe end")) == (True, True)
    assert len(text.encode()) <= OUTPUT_TAIL_BYTES


def test_one_line_of_a_secret_is_enough_to_refuse_outputs():
    mask = Masker(["user=admin\npass=correct horse\n"])
    assert (mask.reveals({"pass": "correct horse"}), mask.reveals({"pass": "other"})) == (True, False)
