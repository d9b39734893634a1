"""A lower bound for a run: only the compiled library calls that any run needs, on every core.

    python -m benchmarks.floor INPUT...

It imports the libraries, and hashes, decodes and renders each message. It extracts no feature, and clusters, trains
and scores nothing.
"""

import sys
from hashlib import sha256
from importlib import import_module
from multiprocessing import get_context

import turbohtml
from fast_mail_parser import ParseError, parse_email

from benchmarks.inputs import read_raw_messages, split_input

_LIBRARIES = ("mrjob.job", "onnxruntime", "sklearn.svm", "sklearn.tree")


def read_split(split):
    for _, raw in read_raw_messages(split):
        sha256(raw).digest()
        try:
            pages = parse_email(raw).text_html
        except ParseError:
            continue
        for page in pages[:1]:
            turbohtml.parse(page, positions=False).to_text()


if __name__ == "__main__":
    with get_context("fork").Pool() as pool:
        pending = pool.map_async(read_split, split_input(sys.argv[1:]), 1)
        for library in _LIBRARIES:
            import_module(library)
        pending.get()
