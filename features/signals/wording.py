"""Signals for the authored text."""

from bulksift.features.core.table import Array
from bulksift.features.mail.message import Message
from bulksift.features.signals.registry import Group
from bulksift.features.text import folding
from bulksift.features.text.terms import Words

group = Group()


@group.register_numeric_signal(name="text_chars", description="Characters of own text")
def count_text_chars(message: Message) -> int:
    """Return the number of characters in the authored text of `message`."""
    return len(message.authored.text)


@group.register_numeric_signal(name="line_length", description="Characters in an average line")
def measure_mean_line_length(message: Message) -> int:
    """Return the mean line length, in characters, of the text of `message`."""
    return len(message.authored.text) // (message.authored.text.count("\n") + 1)


@group.register_numeric_signal(name="exclamations", description="Exclamation marks")
def count_exclamation_marks(message: Message) -> int:
    """Return the number of exclamation marks in the text of `message`."""
    text = message.authored.text
    return text.count("!") if "!" in text else 0  # finding a character is several times faster than counting it


@group.register_numeric_signal(name="questions", description="Question marks")
def count_question_marks(message: Message) -> int:
    """Return the number of question marks in the text of `message`."""
    text = message.authored.text
    return text.count("?") if "?" in text else 0


@group.register_numeric_signal(name="currency_signs", description="Signs of money and percentages")
def count_currency_signs(message: Message) -> int:
    """Return the number of currency and percent signs in the text of `message`."""
    text = message.authored.text
    return sum(map(text.count, filter(text.__contains__, "$€£%")))


@group.register_numeric_signal(
    name="suspect_words", description="Uses of the settings' `suspect_words` in the subject and text"
)
def count_suspect_words(message: Message) -> int:
    """Return the number of occurrences of the words in `message.suspect_words` in the subject and authored text."""
    if not message.suspect_words:
        return 0
    return sum(map(f"{message.subject} {message.authored.text}".lower().count, map(str.lower, message.suspect_words)))


@group.register_word_percentage(
    name="capitals_percent", description="Words of three letters or more that end in a capital"
)
def mark_uppercase_words(words: Words) -> Array:
    """Return a mask of the `words` that have at least three characters and end in an uppercase ASCII letter."""
    last_codes = words.code_points.take(words.ends - 1)
    return (last_codes - ord("A") < 26) & (words.ends - words.starts > 2)  # unsigned: codes below "A" wrap around


@group.register_word_percentage(name="numbers_percent", description="Words with a digit")
def mark_numeric_words(words: Words) -> Array:
    """Return a mask of the `words` that contain a digit."""
    return words.flags >= folding.DIGIT


@group.register_word_percentage(name="foreign_percent", description="Words that start beyond the Latin alphabets")
def mark_non_latin_words(words: Words) -> Array:
    """Return a mask of the `words` whose first code point is above the Latin blocks."""
    return words.code_points.take(words.starts) > 0x24F
