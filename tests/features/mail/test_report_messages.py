from random import Random

import pytest

import bulksift
from fixtures.generator import prose
from fixtures.generator.corpus import generate_campaign, generate_episode, write_mbox
from fixtures.generator.envelope import encode_multipart, encode_text_part
from tests.helpers import parse_message

NOTICE = (
    "This is an abuse report for a message that we received from IP 192.0.2.7 on Monday. One of our users marked it "
    "as junk.\nThe format is described at http://www.mipassoc.org/arf/."
)


def build_embedded_message(raw):
    return b"Content-Type: message/rfc822\n\n" + raw


def build_complaint(raw, text=NOTICE):
    feedback_part = (
        b"Content-Type: message/feedback-report\n\nFeedback-Type: abuse\nOriginal-Rcpt-To: <r@isp.example>\n"
    )
    body = encode_multipart("report", [encode_text_part(text), feedback_part, build_embedded_message(raw)])
    return b"From: fbl@isp.example\nSubject: Complaint\n" + body.replace(
        b"report;", b"report; report-type=feedback-report;", 1
    )


def build_journal(raw, text=""):
    inner = parse_message(raw)
    envelope = f"Sender: {inner.sender}\nSubject: {inner.subject}\nMessage-Id: {inner.message_id}\nTo: r@isp.example, Expanded: all@isp.example\n"
    return b"From: exchange@isp.example\nX-MS-Journal-Report:\n" + encode_multipart(
        "mixed", [encode_text_part(envelope + text), build_embedded_message(raw)]
    )


@pytest.mark.parametrize(
    "wrap", [build_complaint, build_journal, lambda raw: build_journal(build_complaint(raw))], ids=range(3)
)
def test_a_report_is_read_as_the_message_inside(wrap):
    (mail,) = generate_campaign("personalised", 1, 1)
    plain, wrapped = parse_message(mail.raw), parse_message(wrap(mail.raw))
    for name in ("sender", "subject", "message_id", "prose", "links"):
        assert getattr(wrapped, name) == getattr(plain, name)
    assert wrapped.mailbox == "r@isp.example" and plain.authenticated and not wrapped.authenticated


@pytest.mark.parametrize("wrap", [build_complaint, build_journal])
def test_reports_cluster_by_the_embedded_message_unless_forged(wrap, tmp_path):
    notes = [mail for seed in range(80) for mail in generate_episode("note", seed)]
    advert = prose.wrap_text(prose.generate_advert_text(Random(1), 6, "Velo"))
    genuine = [mail._replace(raw=wrap(mail.raw)) for mail in (*notes[:60], *generate_campaign("spun", 7, 1))]
    forged = [
        mail._replace(raw=b"From: s@x%d.example\n" % index + wrap(mail.raw, advert))
        for index, mail in enumerate(notes[60:])
    ]
    run = bulksift.run(write_mbox([*genuine, *forged], tmp_path / "box"), tmp_path / "run")
    assert [row["size"] for row in run.campaigns()] == [20, 7]
    assert advert in parse_message(forged[0].raw).authored.text


def test_a_notice_hides_neither_its_text_nor_a_link():
    (mail,) = generate_episode("note", 1)
    message = parse_message(build_complaint(mail.raw, "Read your message at https://pills.example/now"))
    assert "Read your message" in message.text and [link[:2] for link in message.links] == [("pills.example", "/now")]
