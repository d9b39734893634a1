import gzip

import pytest

from tests.features.mail.builders import build_file_part, read_fixture, read_parts

SVG = '<svg><desc>unseen</desc><a href="https://voice.example/play"><text>Press here</text><text>to listen</text></a></svg>'


def test_link_after_a_prolog():
    assert read_fixture("svg-link.eml").hosts == ["voicebox.example"]


@pytest.mark.parametrize(
    "data",
    [
        f'\ufeff<?xml version="1.0"?><!-- {"x" * 5000} --><!DOCTYPE svg [<!ENTITY a "b">]>\n{SVG}'.encode(),
        SVG.replace("href", "xlink:href").encode(),
        SVG.replace("href", "x:href").encode(),
        SVG.replace("<", "<s:").replace("<s:/", "</s:").encode(),
        SVG.replace("Press here", "<![CDATA[Press here]]>").encode(),
        SVG.encode("utf-16"),
        gzip.compress(SVG.encode()),
    ],
    ids=["prolog", "xlink", "other-prefix", "prefixed-tags", "cdata", "utf-16", "svgz"],
)
def test_text_and_links_are_read(data):
    message = read_parts(build_file_part(data))
    assert message.hosts == ["voice.example"]
    assert message.authored.text.split() == ["Press", "here", "to", "listen"]


@pytest.mark.parametrize(
    "data", [b"\x1f\x8b broken", gzip.compress(b"text"), b"<?xml ?><invoice>1</invoice>", b"<!--" * 9]
)
def test_other_files_are_not_opened(data):
    message = read_parts(build_file_part(data))
    assert (message.authored.text, len(message.attachments)) == ("", 1)
