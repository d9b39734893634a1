"""The category of a bulk message, from two log odds: spam against wanted mail, and notification against newsletter.

Each is the sum of the category model's log odds, which read behaviour, and of a term score that is fitted per site.
"""

import numpy as np

from bulksift.features.core.hashing import TermIndex
from bulksift.features.core.table import Array
from bulksift.features.signals.flags import MessageFlag
from bulksift.features.tables import ModelInput
from bulksift.features.thresholds import Categories
from bulksift.models.categories import NEWSLETTER, NO_CATEGORY, NOTIFICATION, SPAM, WANTED
from bulksift.models.learn.encoder import WEIGHT_SCALE, extract_tokens
from bulksift.models.learn.metadata import StoredCategoryTerms

SPAM_COLUMN, NOTIFICATION_COLUMN = range(2)  # of a matrix of log odds
_AUTHENTICATION_FLAGS = np.array([MessageFlag.AUTHENTICATED, MessageFlag.UNVERIFIED, MessageFlag.FORGED], np.uint32)
_AUTHENTICATION_LOG_ODDS = np.array(
    [Categories.AUTHENTICATED_LOG_ODDS, Categories.UNVERIFIED_LOG_ODDS, Categories.FORGED_LOG_ODDS], np.float32
)


def compute_authentication_log_odds(message_flags: Array) -> Array:
    """Return the log odds of spam that the site's authentication results in `message_flags` add."""
    return (message_flags[:, None] & _AUTHENTICATION_FLAGS > 0) @ _AUTHENTICATION_LOG_ODDS


class CategoryTerms:
    """The two term scores of a site, over one vocabulary."""

    def __init__(self, stored_terms: StoredCategoryTerms) -> None:
        """Decode `stored_terms`, and index its terms."""
        terms = np.frombuffer(stored_terms.terms, "<u4")
        weights = np.frombuffer(stored_terms.weights, "<i4").reshape(-1, 2)
        self._index = TermIndex(terms)
        self._biases = np.array(stored_terms.biases)

        # The third column counts the known terms, and the last row is for unknown ones.
        self._table = np.zeros((len(terms) + 1, 3), np.int64)
        self._table[:-1] = np.column_stack([weights, np.ones(len(terms), np.int64)])

    def compute_log_odds(self, messages: ModelInput) -> Array:
        """Return both term scores of each of `messages`."""
        tokens = extract_tokens(messages)
        sums = np.add.reduceat(self._table.take(self._index.find_positions(tokens.values), axis=0), tokens.offsets[:-1])
        return sums[:, :2] / WEIGHT_SCALE / np.sqrt(np.maximum(sums[:, 2:], 1)) + self._biases


def decide_categories(
    log_odds: Array, message_flags: Array, campaign_categories: Array, category_labels: Array
) -> Array:
    """Return the category of each bulk message, from its row of `log_odds`, which are NaN without a category model.

    `campaign_categories` has the category of its campaign and `category_labels` its user label, or `NO_CATEGORY`. A
    spam campaign outweighs all but confident evidence for wanted mail. A wanted campaign never outweighs evidence for
    spam, since anyone can copy a newsletter. Nor do its words make a message wanted if `message_flags` say that it
    is forged.
    """
    spam_log_odds = log_odds[:, SPAM_COLUMN]
    in_spam_campaign = campaign_categories == SPAM
    in_wanted_campaign = (campaign_categories != NO_CATEGORY) & ~in_spam_campaign

    wanted_categories = np.where(log_odds[:, NOTIFICATION_COLUMN] > 0, NOTIFICATION, NEWSLETTER)
    wanted_categories = np.where(in_wanted_campaign, campaign_categories, wanted_categories)
    is_spam = spam_log_odds > np.where(in_spam_campaign, Categories.MEMBER_SPAM_LOG_ODDS, Categories.SPAM_LOG_ODDS)
    is_wanted = (spam_log_odds <= Categories.WANTED_LOG_ODDS) & ~in_spam_campaign
    is_wanted &= message_flags & MessageFlag.FORGED == 0

    conditions = [category_labels == WANTED, category_labels != NO_CATEGORY, is_spam, is_wanted]
    choices = [wanted_categories, category_labels, SPAM, wanted_categories]
    return np.select(conditions, choices, NO_CATEGORY).astype(np.uint8)
