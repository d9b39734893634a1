import pytest

from bulksift.features.text.terms import split_words
from tests.helpers import parse_message


def fold_words(text):
    return split_words([text]).hashes.values.tolist()


@pytest.mark.parametrize("obfuscated_text", ["ᎳᎪᎢᏟᎻ", "ꓪꓮꓔꓚꓧ", "wɑtⲥh", "ᴡatᴄh", "wаtсh", "𝐰𝐚𝐭𝐜𝐡"])
def test_homoglyphs_fold_to_latin_letters(obfuscated_text):
    assert fold_words(obfuscated_text) == fold_words("watch")


def test_a_homoglyph_of_capital_i_does_not_fold_to_l():
    assert fold_words("ꓲT") == fold_words("it")


def test_words_in_common_scripts_do_not_fold_to_latin():
    assert fold_words("г") != fold_words("r") and fold_words("ו") != fold_words("l")


def test_each_lowercase_confusable_is_folded_inside_a_latin_word():
    from confusable_homoglyphs.confusables import confusables_data

    pairs = [
        (letter, homoglyph["c"].strip("\u200e"))
        for letter in "abcdefghjkmnopqrstuvwxyz"
        for homoglyph in confusables_data[letter]
    ]
    missed = [
        homoglyph
        for letter, homoglyph in pairs
        if len(homoglyph) == 1 and fold_words(f"x{homoglyph}x") != fold_words(f"x{letter}x")
    ]
    assert len(pairs) > 500 and set(missed) <= set("×᙮ʋᶌ")  # two are punctuation, and two are named after a v


def test_greek_is_the_same_in_both_cases():
    assert fold_words("ΝΈΑ ΜΗΧΑΝΉ ΤΟΥΣ ΒΑΖΟ") == fold_words("νέα μηχανή τους βαζο")


def test_spaced_letters_are_a_word_but_not_across_texts():
    assert fold_words("a  f r e e  g.i.f.t") == fold_words("a free gift")
    assert split_words(["x a", "b", "c y"]).hashes.lengths.tolist() == [2, 1, 2]


@pytest.mark.parametrize("charset", ["UTF-7", "ISO-2022-KR", "HZ-GB-2312", "cp932", "cp949"])
def test_mail_specific_charsets_are_decoded(charset):
    raw = f"From: a@x.example\nContent-Type: text/plain; charset={charset}\n\n".encode() + "中文".encode(charset)
    assert parse_message(raw).authored.text == "中文"


@pytest.mark.parametrize("label", ["zlib", "unicode_escape", "punycode", "rot13"])
def test_a_codec_that_is_no_charset_is_not_used(label):
    assert (
        parse_message(f"From: a@x.example\nContent-Type: text/plain; charset={label}\n\nab\\x41").authored.text
        == "ab\\x41"
    )
