"""Assignment of published ids to a week's campaigns. `models/campaigns/lineage.py` defines the terms."""

import numpy as np

from bulksift.features.core.groups import aggregate_by_key, look_up_values, search_sorted
from bulksift.features.core.hashing import mix64
from bulksift.features.core.table import Array, Table
from bulksift.models.campaigns.lineage import get_published_ids
from bulksift.models.learn.labels import LABELLED_BY
from bulksift.models.tables import Aliases, CampaignOverlaps, IdChanges, UserLabels


def assign_published_ids(
    lineages: Array, overlaps: CampaignOverlaps, earlier_aliases: Aliases, replaced_aliases: Aliases
) -> tuple[Aliases, IdChanges]:
    """Return the aliases of this week's campaign `lineages`, and a table of their merges and splits.

    An id that the previous version of this week published (`replaced_aliases`) is assigned to the campaign that
    contains most of that id's messages according to `overlaps`. Any other campaign gets the id of its lineage in
    `earlier_aliases`, which is rehashed if it is already in use.
    """
    lineages = np.sort(lineages)
    ids = dict(zip(lineages.tolist(), get_published_ids(lineages, earlier_aliases).tolist(), strict=True))

    merges = overlaps.take(overlaps.votes == 0)
    votes = overlaps.take(overlaps.votes > 0)
    votes = votes.with_columns(other=get_published_ids(votes.other, replaced_aliases))
    keyed_votes = Table(votes, pair=mix64(votes.campaign) ^ votes.other)
    votes = CampaignOverlaps.from_tables(
        aggregate_by_key(keyed_votes, "pair", campaign=np.minimum, other=np.minimum, votes=np.add)
    )

    order = np.lexsort([votes.other, votes.campaign, -votes.votes.astype(np.int64)])
    candidate_pairs = list(zip(votes.campaign[order].tolist(), votes.other[order].tolist(), strict=True))
    lineage_by_old_id: dict[int, int] = {}
    old_id_by_lineage: dict[int, int] = {}
    for lineage, old_id in candidate_pairs:
        if old_id not in lineage_by_old_id and lineage not in old_id_by_lineage:
            lineage_by_old_id[old_id] = lineage
            old_id_by_lineage[lineage] = old_id

    changes = set(
        zip(
            merges.campaign.tolist(),
            get_published_ids(merges.other, earlier_aliases).tolist(),
            [False] * merges.row_count,
            strict=True,
        )
    )
    changes |= {
        (lineage, old_id, lineage not in old_id_by_lineage)
        for lineage, old_id in candidate_pairs
        if old_id not in lineage_by_old_id or lineage not in old_id_by_lineage
    }

    used_ids = set(lineage_by_old_id)
    for lineage, candidate_id in ids.items():
        while lineage not in old_id_by_lineage and candidate_id in used_ids:
            candidate_id = int(mix64(np.array([candidate_id], np.uint64))[0]) & ~1
        ids[lineage] = old_id_by_lineage.get(lineage, candidate_id)
        used_ids.add(ids[lineage])

    change_rows = np.array(sorted(change for change in changes if change[1] != ids[change[0]]), np.uint64).reshape(
        -1, 3
    )
    aliases = Aliases(lineage=lineages, id=np.array(list(ids.values()), np.uint64))
    # An alias that equals its lineage is retained only if it must override an earlier week's alias.
    is_needed = (aliases.id != lineages) | search_sorted(earlier_aliases.lineage, lineages)[0]
    return aliases.take(is_needed), IdChanges(
        campaign=change_rows[:, 0], other=change_rows[:, 1], split=change_rows[:, 2] > 0
    )


def convert_labels_to_lineages(user_labels: UserLabels, lineages: Array, aliases: Aliases) -> UserLabels:
    """Return `user_labels` with each published campaign id replaced by its lineage, using `aliases`.

    Labels on campaigns that are not in `lineages` are dropped.
    """
    lineages_by_id = Aliases(id=get_published_ids(lineages, aliases), lineage=lineages).sort_by_columns("id")
    is_campaign_label = user_labels.column == LABELLED_BY.index("campaign")
    keys = np.where(
        is_campaign_label,
        look_up_values(lineages_by_id.id, lineages_by_id.lineage, user_labels.key, np.zeros_like(user_labels.key)),
        user_labels.key,
    )
    return user_labels.with_columns(key=keys).take(keys != 0)
