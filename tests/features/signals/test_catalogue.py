from bulksift.features.core.hashing import hash_term
from bulksift.features.signals import catalogue
from bulksift.features.signals.catalogue import FIELDS, SIGNALS
from tests.helpers import extract_raw_features

MESSAGE = (
    'From: "Shop" <no-reply7@mail.shop.example>\nReply-To: care@other.example\nTo: a@x.example, b@x.example\n'
    "Subject: Re: WIN BIG!\nMessage-ID: <1.a@shop.example>\nList-Unsubscribe: <mailto:u@shop.example>\n"
    "Content-Type: text/html\n\n<p>Save 50% NOW? <a href='http://www.shop.example/sale'>Here</a><img src=x>"
)


def test_signal_values_align_with_signal_names():
    values = dict(zip(SIGNALS, extract_raw_features(MESSAGE).signals[0].tolist(), strict=True))
    expected = {
        "questions": 1,
        "currency_signs": 1,
        "unsubscribe": 1,
        "html_only": 1,
        "images": 1,
        "links_to_sender": 1,
    }
    expected |= {"longest_link": 5, "subject_chars": 8, "subject_shouts": 1, "sender_digits": 1, "sender_is_role": 1}
    expected |= {
        "reply_elsewhere": 1,
        "to_count": 2,
        "id_from_sender": 1,
        "words": 4,
        "capitals_percent": 25,
        "code": 0,
    }
    assert {name: values[name] for name in expected} == expected
    assert extract_raw_features(MESSAGE).fields[0, FIELDS.index("sender_domain")] == hash_term(
        "sender_domain=mail.shop.example"
    )


def test_every_signal_has_a_unique_name_and_a_description():
    names = ["words", *(name for group in catalogue._GROUPS for name in group.descriptions)]

    assert sorted(names) == sorted({*SIGNALS, *FIELDS})
    assert all(catalogue.DESCRIPTIONS[name] for name in names)
