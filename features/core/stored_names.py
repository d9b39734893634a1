"""The names under which table columns are stored, where those differ from the attribute names.

A stored name is part of the run and store formats, and never changes. To rename a stored column, add it here.
"""

STORED_NAMES = {
    "message_key": "node",
    "sender_hash": "author",
    "recipient_hash": "reached",
    "recipient_hashes": "readers",
    "subject_hash": "topic",
    "message_flags": "marks",
    "relation_flags": "links",
    "indicators": "ties",
    "indicator_contexts": "tie_contexts",
    "observables": "traces",
    "suffix_hash": "ending",
    "prefix_hash": "beginning",
    "term_positions": "places",
    "is_user_label": "given",
    "cluster_class": "ruling",
    "first_generation": "born",
    "known_header_percent": "familiar",
    "removed_text": "cut",
    "main_sender_hash": "main_author",
}
COLUMN_NAMES = {stored_name: column_name for column_name, stored_name in STORED_NAMES.items()}
