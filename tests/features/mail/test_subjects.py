import pytest

from bulksift.features.mail.subjects import strip_reply_prefix
from tests.features.mail.builders import read_fixture


def test_history_below_a_dutch_reply_is_removed():
    authored_text = read_fixture("reply-prefix.eml").authored.text
    assert "long ladder" in authored_text and "botanic" not in authored_text


@pytest.mark.parametrize(
    "prefix",
    ["Antw: ", "RES: ENC: ", "WG: AW: ", "TR : ", "RV: ", "VS: ", "YNT: ", "İLT: ", "ΑΠ: ", "Отв: ", "转发：", "回覆: ", "회신: ", "R: I: ", "I: R: ", "Re(2): ", "Re^3: ", "[list] Doorst: Re[2]: "],
)  # fmt: skip
def test_prefixes_are_stripped(prefix):
    assert strip_reply_prefix(prefix + "Ladder") == "Ladder"


@pytest.mark.parametrize(
    "subject",
    ["tr: fix a typo", "res: free the buffer", "I: Introduction", "Ref: 4711", "FS: bicycle", "Results: May", "Antwerp: a guide", "RV sale: today", "Score: 3"],
)  # fmt: skip
def test_ordinary_subjects_are_unchanged(subject):
    assert strip_reply_prefix(subject) == subject
