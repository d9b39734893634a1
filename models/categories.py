"""The categories of bulk mail, and their codes in the tables."""

from typing import Literal

Category = Literal["newsletter", "notification", "spam"]
CATEGORIES: tuple[Category | None, ...] = (None, "newsletter", "notification", "spam")  # in the order of the codes
NO_CATEGORY, NEWSLETTER, NOTIFICATION, SPAM = range(len(CATEGORIES))
WANTED = len(CATEGORIES)  # only in labels: a newsletter or a notification
CATEGORY_LABELS = {"newsletter": NEWSLETTER, "notification": NOTIFICATION, "spam": SPAM, "wanted": WANTED}
