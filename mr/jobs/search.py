"""Finds an address's mail in a store, for `forget`."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property

import numpy as np

from bulksift.features.core.hashing import encode_utf8, encode_utf8_all, hash_keys
from bulksift.features.core.table import Ragged, build_string_column
from bulksift.features.extract import build_id_table
from bulksift.features.mail.accounts import contains_account
from bulksift.features.mail.deliveries import Delivery
from bulksift.features.mail.parsing import compute_digest
from bulksift.mr import datasets as ds
from bulksift.mr.jobs.mail import REPORT_DATASETS, MailJob
from bulksift.mr.jobs.protocol import Pair


class MatchType(IntEnum):
    """The relation of a stored message to the searched address."""

    OWNED = 1  # the address sent or received the message
    NAMED = 2  # another recipient's copy, with the address in To or Cc
    UNREADABLE = 3  # an unparsable file in which the address was not found
    MENTIONED = 4  # an unparsable file that contains the address
    ADDRESSED = 5  # first in To, and delivered to a mailbox that the message does not name: an alias's, or a Bcc


def resolve_aliases(matches: ds.SearchMatches) -> ds.SearchMatches:
    """Return `matches` with each `ADDRESSED` match type replaced by `OWNED` or `NAMED`.

    The type becomes `OWNED` if one of the row's `mailboxes` also occurs in an `OWNED` row, which shows that the
    searched address is an alias of that mailbox.
    """
    owned_mailboxes = matches.mailboxes[matches.match_type == MatchType.OWNED].values
    is_owned_mailbox = np.isin(matches.mailboxes.values, owned_mailboxes)
    is_alias = matches.mailboxes.with_values(is_owned_mailbox).reduce_rows(np.logical_or)

    resolved_matches = np.where(is_alias, MatchType.OWNED, MatchType.NAMED).astype(np.uint8)
    return matches.with_columns(
        match_type=np.where(matches.match_type == MatchType.ADDRESSED, resolved_matches, matches.match_type)
    )


class Search(MailJob):
    """Saves a match for each stored message that involves `context.address`, or that cannot be searched."""

    stage = "search"
    saves = (ds.SEARCH_MATCHES, *REPORT_DATASETS)

    @cached_property
    def _address_pattern(self) -> re.Pattern[bytes]:
        """A regex that matches `context.address` only as a complete address, with an optional `+tag`.

        For example, the regex for `alice@corp.example` does not match `malice@corp.example`.
        """
        user, separator, domain = map(re.escape, encode_utf8(self.context.address).rpartition(b"@"))
        subaddress = rb"(?:\+[^\s@]{0,200})?" if separator else b""
        return re.compile(rb"(?<![\w.+-])" + user + subaddress + separator + domain + rb"(?!\.?[\w-])", re.I)

    def _classify_delivery(self, delivery: Delivery) -> tuple[MatchType | None, set[str]]:
        """Return the `MatchType` of `delivery` for `context.address`, or None, and a set of mailboxes.

        The set contains the delivery's recipients for an `OWNED` match on a recipient or an `ADDRESSED` match, and is
        otherwise empty.
        """
        address = self.context.address
        participants = self.parser.read_sender_and_recipients(delivery)
        if participants is None:
            match_type = MatchType.MENTIONED if self._address_pattern.search(delivery.raw) else MatchType.UNREADABLE
            return match_type if delivery.raw else None, set()

        if contains_account(participants.recipients, address):
            return MatchType.OWNED, participants.recipients
        if contains_account(participants.senders, address):
            return MatchType.OWNED, set()
        if contains_account(participants.header_recipients[:1], address) and participants.recipients.isdisjoint(
            participants.header_recipients
        ):
            return MatchType.ADDRESSED, participants.recipients
        return MatchType.NAMED if contains_account(participants.header_recipients, address) else None, set()

    def map_mail(self, split_number: int, deliveries: Iterator[Delivery], needs_repartition: bool) -> Iterable[Pair]:
        """Save the `deliveries` that have a `MatchType` as part file `split_number`, ignoring `needs_repartition`."""
        rows = []
        for delivery in deliveries:
            match_type, mailboxes = self._classify_delivery(delivery)
            if match_type:
                rows.append(
                    (compute_digest(delivery), delivery.source, match_type, hash_keys(sorted(mailboxes)).tolist())
                )

        if rows:
            ids, sources, match_types, mailbox_keys = zip(*rows, strict=True)
            table = ds.SearchMatches.from_tables(
                build_id_table(ids),
                source=build_string_column(encode_utf8_all(sources)),
                match_type=np.array(match_types, np.uint8),
                mailboxes=Ragged.from_lists(mailbox_keys, np.uint64),
            )
            self.save_table(ds.SEARCH_MATCHES, split_number, table)
        return ()
