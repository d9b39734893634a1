from random import Random

from bulksift.features.text.spacing import hash_passages
from bulksift.features.text.terms import split_words
from fixtures.generator import prose


def test_a_passage_depends_on_its_letters_and_not_on_its_spaces_or_its_batch():
    random = Random(0)
    texts = ["", "too short", *(prose.generate_chat(random, random.randint(3, 20)) for _ in range(100)), ""]
    split_texts = ["".join(letter + " " * (random.random() < 0.2) for letter in text) for text in texts]
    whole = hash_passages(split_words(texts), 1)
    split = hash_passages(split_words(split_texts), 1)

    assert whole.letters_hash.tolist() == split.letters_hash.tolist()
    assert whole.letters_hash.tolist() == [hash_passages(split_words([text]), 1).letters_hash[0] for text in texts]
    assert not whole.letters_hash[[0, 1, -1]].any() and len(set(whole.letters_hash[2:-1])) > 95
    assert (whole.spacing_hash != split.spacing_hash)[2:-1].all()
