"""The trust boundary, on the header shapes of real mail servers."""

import json
from random import Random

import pytest

from bulksift.features.mail.boundary import HeaderSplitter, TrustBoundary
from bulksift.features.mail.boundary_learning import learn_boundary
from bulksift.features.mail.mime import parse_header_block
from bulksift.features.mail.report_messages import join_journal_headers, unwrap_message
from fixtures.generator.sites import EXPECTED_BY_TEMPLATE, HEADER_TEMPLATES, generate_forged_fields, prepend_site_fields
from tests.features.mail.test_report_messages import build_complaint, build_journal
from tests.helpers import ROOT, parse_message

MISREAD_DIRECTORY = ROOT / "fixtures" / "misread"
GATEWAY_SHAPES = ["gateway-then-postfix.eml", "gateway-then-m365.eml"]
DATE = "Tue, 05 Jan 2027 10:00:00 +0000"


def build_message(shape, index, forged_fields="", fails=False):
    """Return message `index` of a site with this `shape`. Each has its own sender and client."""
    sender_part = f"From: ann@sender{index}.example\nTo: bob@provider.example\nSubject: hello\n\nhello there\n"
    return prepend_site_fields(shape, (forged_fields + sender_part).encode(), f"203.0.113.{index}", fails)


def build_site(shape):
    return [build_message(shape, index) for index in range(10, 50)]


def learn_splitter(raw_messages, initial=None, **options):
    initial = initial or TrustBoundary()
    header_blocks = [join_journal_headers(*unwrap_message(raw, HeaderSplitter(initial))[1:]) for raw in raw_messages]
    return HeaderSplitter(learn_boundary(header_blocks, initial, **options))


def read_record(raw, splitter):
    message = parse_message(raw, splitter)
    return {"authenticated": message.authenticated, "client_ip": message.client_ip, "recipient": message.mailbox}


@pytest.mark.parametrize("shape", HEADER_TEMPLATES)
def test_each_server_shape_gives_the_expected_values(shape):
    raw = (ROOT / "fixtures" / "headers" / shape).read_bytes()
    assert read_record(raw, learn_splitter(build_site(shape))) == EXPECTED_BY_TEMPLATE[shape]
    assert read_record(raw, learn_splitter([raw] * 10)) == EXPECTED_BY_TEMPLATE[shape]


@pytest.mark.parametrize("shape", HEADER_TEMPLATES)
@pytest.mark.parametrize("fails", [False, True])
def test_no_field_that_a_sender_adds_changes_the_record(shape, fails):
    random = Random(f"{shape} {fails}")
    forged = [build_message(shape, 9, generate_forged_fields(random), fails) for _ in range(60)]
    splitter = learn_splitter(build_site(shape) + forged[:10])  # the learning sample includes forged messages
    expected = parse_message(build_message(shape, 9, fails=fails), splitter)

    for raw in forged:
        actual = parse_message(raw, splitter)
        for name in ("authenticated", "is_unverified", "client_ip", "mailbox", "received"):
            assert getattr(actual, name) == getattr(expected, name), (name, raw.decode())


@pytest.mark.parametrize("shape", GATEWAY_SHAPES)
def test_a_client_that_bypasses_the_gateway_cannot_spoof_it(shape):
    bypassing = [build_message(shape, index).replace(b"198.51.100.7", b"192.0.2.66") for index in range(8)]
    bypassing = [raw.replace(b"(mx0.gateway.example [", b"(unknown [") for raw in bypassing]
    is_name_checked = shape == "gateway-then-postfix.eml"
    splitter = learn_splitter(build_site(shape) + bypassing * is_name_checked)

    record = read_record(bypassing[0], splitter)
    assert (record["authenticated"], record["client_ip"]) == (False, "192.0.2.66")


def test_a_failure_behind_a_gateway_that_writes_no_result_is_no_result():
    site = [
        raw.replace(b"Authentication-Results: gateway", b"X-Gateway: gateway") for raw in build_site(GATEWAY_SHAPES[0])
    ]
    message = parse_message(site[0], learn_splitter(site))
    assert (message.authenticated, message.is_unverified, message.client_ip) == (None, False, "203.0.113.10")


def test_a_large_sender_is_not_learned_as_a_gateway():
    shape = "site-writes-none-sender-wrote-it.eml"
    large_sender = [build_message(shape, 9).replace(b"192.0.2.1", b"192.0.2.%d" % index) for index in range(200)]
    assert learn_splitter(large_sender + build_site(shape)).boundary.relays == ()


def test_a_pool_of_inner_hosts_is_learned_as_a_network():
    site = [
        raw.replace(b"198.51.100.2", b"198.51.100.%d" % index)
        for index, raw in enumerate(build_site("exim-two-hops.eml"))
    ]
    unsampled = build_message("exim-two-hops.eml", 9).replace(b"198.51.100.2", b"198.51.100.200")
    assert parse_message(unsampled, learn_splitter(site)).client_ip == "203.0.113.9"


def test_settings_override_what_is_learned():
    site = build_site("gateway-then-postfix.eml")
    assert parse_message(site[0], learn_splitter(site, learn_relays=False)).client_ip == "198.51.100.7"

    configured_boundary = TrustBoundary(named_relays=("gateway.example",))
    assert (
        parse_message(site[0], learn_splitter(site, configured_boundary, learn_relays=False)).client_ip
        == "203.0.113.10"
    )

    site = build_site("site-writes-none-sender-wrote-it.eml")
    assert parse_message(
        site[0], learn_splitter(site, TrustBoundary(named_authserv_ids=("Anything.example",)))
    ).authenticated


def test_a_small_sample_keeps_an_earlier_boundary_and_a_large_one_replaces_it():
    prior_boundary = learn_splitter(build_site("gateway-then-postfix.eml")).boundary
    later_messages = build_site("postfix.eml")
    assert (
        prior_boundary.relays
        and learn_splitter(later_messages[:3], prior_boundary).boundary.relays == prior_boundary.relays
    )
    assert learn_splitter(later_messages * 3, prior_boundary).boundary.relays == ()


def test_the_summary_names_hosts_relays_and_authserv_ids():
    summary = learn_splitter(build_site("gateway-then-postfix.eml")).boundary.build_summary()
    assert json.loads(json.dumps(summary)) == {
        "hosts": ["gateway.example", "provider.example"],
        "relays": ["gateway.example"],
        "authserv_ids": ["gateway.example"],
    }


def test_a_missing_result_is_unverified_in_stored_mail_and_not_at_delivery():
    boundary = learn_splitter(build_site("postfix.eml")).boundary
    unchecked = build_message("postfix.eml", 9).partition(b"\n")[2]
    assert parse_message(unchecked, HeaderSplitter(boundary)).is_unverified
    assert not parse_message(unchecked, HeaderSplitter(boundary, at_delivery=True)).is_unverified


def test_the_fields_of_a_senders_own_server_are_no_result_of_the_site():
    splitter = learn_splitter(build_site("postfix.eml"))
    message = parse_message(
        "Authentication-Results: smtp.sender.example; dmarc=fail\n"
        f"Received: from laptop ([192.0.2.1]) by smtp.sender.example; {DATE}\nFrom: ann@sender.example\n\nx",
        splitter,
    )
    assert (message.authenticated, message.is_unverified) == (None, False)


def test_without_a_received_field_the_topmost_recipient_counts():
    assert (
        parse_message("Delivered-To: bob@p.example\nX-Original-To: eve@p.example\nFrom: a@x.example\n\nx").mailbox
        == "bob@p.example"
    )


def test_a_recipient_without_a_domain():
    raw = (MISREAD_DIRECTORY / "bare-mailbox.eml").read_bytes()
    assert parse_message(raw).mailbox == "marta@provider.example"
    assert (
        parse_message(raw.replace(b"vR43;", b"vR43 for <m.dunne@provider.example>;")).mailbox
        == "m.dunne@provider.example"
    )
    assert parse_message("Delivered-To: Marta\nTo: list@x.example\n\nx").mailbox == "marta"


@pytest.mark.parametrize("inner_type", [b"message/rfc822", b"text/plain"])
def test_the_sites_own_filter_wrapper_is_removed(inner_type):
    raw = (MISREAD_DIRECTORY / "filter-wrapper.eml").read_bytes().replace(b"message/rfc822", inner_type)
    message = parse_message(raw)
    assert "customs fee" in message.authored.text and "BAYES_99" not in message.text
    assert (message.client_ip, message.mailbox) == ("192.0.2.204", "marta.dunne@provider.example")


def test_an_external_filter_wrapper_is_ordinary_mail():
    ingress = f"Received: from x ([192.0.2.66]) by mx.provider.example; {DATE}\n".encode()
    message = parse_message(ingress + (MISREAD_DIRECTORY / "filter-wrapper.eml").read_bytes())
    assert "BAYES_99" in message.authored.text and (message.client_ip, message.authenticated) == ("192.0.2.66", None)


def test_only_the_sites_own_journal_carries_its_record():
    def wrap_in_journal(raw, client):
        return (
            f"Received: from ex.provider.example ([{client}]) by archive.provider.example; {DATE}\n".encode()
            + build_journal(raw)
        )

    site = [wrap_in_journal(raw, "198.51.100.9") for raw in build_site("postfix.eml")]
    splitter = learn_splitter(site)
    internal_message = parse_message(site[0], splitter)
    external_message = parse_message(wrap_in_journal(build_message("postfix.eml", 9), "192.0.2.66"), splitter)
    assert (internal_message.authenticated, internal_message.client_ip) == (True, "203.0.113.10")
    assert (external_message.authenticated, external_message.client_ip) == (None, "")


def test_the_sender_inside_an_external_abuse_report_is_unchecked():
    report = prepend_site_fields("postfix.eml", build_complaint(build_message("postfix.eml", 9)), "192.0.2.66")
    message = parse_message(report, learn_splitter(build_site("postfix.eml")))
    assert message.sender == "ann@sender9.example" and message.is_sender_unchecked and not message.authenticated


def test_the_boundary_does_not_depend_on_the_order_of_the_sample():
    header_blocks = [
        parse_header_block(raw) for shape in ("m365.eml", "gateway-then-postfix.eml") for raw in build_site(shape)
    ]
    assert learn_boundary(header_blocks, TrustBoundary()) == learn_boundary(header_blocks[::-1], TrustBoundary())
