import base64
import random

import pytest

import bulksift
from fixtures.generator.misleading import RPMSG_SIGNATURE
from tests.features.mail.builders import (
    FIXTURES,
    HEADERS,
    build_file_part,
    build_message,
    build_multipart,
    build_text_part,
    read_parts,
)

ENVELOPED_DATA_PREFIX = bytes.fromhex("308006092a864886f70d010703")
NOTICE = (
    "Ann Lee (ann@oak.example) has sent you a protected message. Read the message at https://portal.example/open\n"
    "Learn about messages protected by Sealedmail Message Encryption. Privacy Statement. Sealedmail, 1 Cedar Way, Lakeside"
)
ADVERT = (
    "Genuine Swiss watches at a tenth of the shop price, with free delivery to your door and a gift box for every "
    "order placed before Friday at https://watches.example/sale"
)


def build_armor(seed):
    lines = base64.encodebytes(random.Random(seed).randbytes(200)).decode()
    return f"-----BEGIN PGP MESSAGE-----\nVersion: GnuPG v2\n\n{lines}=AbCd\n-----END PGP MESSAGE-----\n"


def build_rpmsg_part(seed=0):
    return build_file_part(RPMSG_SIGNATURE + random.Random(seed).randbytes(200))


def build_encrypted_bodies(seed):
    enveloped = build_file_part(ENVELOPED_DATA_PREFIX + random.Random(seed).randbytes(200), "application/pkcs7-mime")
    version = build_file_part(b"Version: 1", "application/pgp-encrypted")
    return [
        enveloped,
        build_multipart(build_text_part(NOTICE), enveloped),
        build_multipart(version, build_file_part(build_armor(seed).encode()), subtype="encrypted"),
        build_multipart(build_text_part(NOTICE), build_file_part(build_armor(seed).encode(), "text/plain")),
        build_text_part(build_armor(seed)),
        build_text_part(f"{NOTICE}\n\n{build_armor(seed)}"),
    ]


def run_with_example(mbox, directory, messages):
    """Return the rows of `messages` from a run that also includes the example `mbox`."""
    path = directory / "added.mbox"
    path.write_text("".join(f"From - Mon Mar  2 09:00:00 2026\n{message}\n\n" for message in messages))
    run = bulksift.run([mbox, path], directory / "run", runner="inline")
    return [row for row in run.rows() if "added.mbox" in row["source"]]


def build_headers(index, sender, subject):
    return f"From: {sender}\nTo: user{index}@provider.example\nSubject: {subject}\nMessage-ID: <{index}@{subject}>\n"


@pytest.mark.parametrize("body", build_encrypted_bodies(0), ids=range(6))
def test_encrypted_forms(body):
    message = read_parts(body)
    assert message.is_encrypted and not message.authored.text


@pytest.mark.parametrize(
    "notice",
    [
        "Ann Lee hat Ihnen eine geschützte Nachricht gesendet. Nachricht lesen. Weitere Informationen zur E-Mail-Verschlüsselung.",
        "Ann Lee vous a envoyé un message protégé. Lire le message. Déclaration de confidentialité.",
        "Ann Lee から保護されたメッセージが届きました。メッセージを読む。メールの暗号化の詳細。",
        "This is an OpenPGP/MIME encrypted message (RFC 4880 and 3156)",
        "This message is protected. You can open it using Microsoft Outlook, which is available for iOS, Android and Windows.",
    ],
)
def test_notices(notice):
    message = read_parts(build_text_part(notice), build_rpmsg_part())
    assert message.is_encrypted and message.text == notice


@pytest.mark.parametrize(
    "text",
    [ADVERT, f"{NOTICE} {ADVERT}", f"{NOTICE}\n-- \n{ADVERT}", f"Secure encrypted message: {ADVERT}", "https://watches.example", f"{NOTICE} +1 202 555 0142"],
)  # fmt: skip
def test_advert_is_not_a_notice(text):
    message = read_parts(build_text_part(text), build_rpmsg_part())
    assert not message.is_encrypted and message.authored.text


def test_notice_needs_ciphertext_and_no_authentication_failure():
    failure = "Authentication-Results: mx.provider.example; dmarc=fail header.from=oak.example\n"
    failure += "Received: from out.example ([192.0.2.1]) by mx.provider.example\n"
    assert not read_parts(build_text_part(NOTICE)).is_encrypted
    assert not read_parts(build_text_part(NOTICE), build_rpmsg_part(), headers=failure + HEADERS).is_encrypted


@pytest.mark.parametrize("background", ["example", "spamassassin"])
@pytest.mark.slow
def test_protected_messages_are_not_bulk(background, mbox, corpus, tmp_path):
    inputs = [mbox if background == "example" else corpus(background), FIXTURES / "protected-message.mbox"]
    rows = [row for row in bulksift.run(inputs, tmp_path / "run").rows() if "protected-message" in row["source"]]

    assert len(rows) == 8
    assert not any(row["campaign"] or row["verdict"] == "bulk" for row in rows)


def test_encrypted_messages_form_no_campaign(mbox, tmp_path):
    bodies = [body for seed in range(8) for body in build_encrypted_bodies(seed)]
    messages = [
        build_message(body, headers=build_headers(index, f"Ann Lee <ann@site{index}.example>", "Private"))
        for index, body in enumerate(bodies)
    ]
    assert not any(row["campaign"] for row in run_with_example(mbox, tmp_path, messages))


@pytest.mark.parametrize(
    ("text", "sender"), [(ADVERT, "a@site{}.example"), (NOTICE, "Ann Lee <ann@oak.example>")], ids=["advert", "notice"]
)
def test_mailing_with_false_ciphertext_is_a_campaign(text, sender, mbox, tmp_path):
    messages = [
        build_message(
            build_text_part(text), build_rpmsg_part(index), headers=build_headers(index, sender.format(index), "Offer")
        )
        for index in range(8)
    ]
    campaigns = {row["campaign"] for row in run_with_example(mbox, tmp_path, messages)}
    assert len(campaigns) == 1 and None not in campaigns
