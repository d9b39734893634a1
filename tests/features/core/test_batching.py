from bulksift.features.core.batching import split_into_batches


def test_a_batch_ends_with_the_item_that_reaches_any_limit():
    batches = split_into_batches(["abc", "de", "f", "g", "h", "ijklmnop", "q"], (len, 5), (lambda _: 1, 3))

    assert list(batches) == [["abc", "de"], ["f", "g", "h"], ["ijklmnop"], ["q"]]


def test_no_batch_is_empty():
    assert list(split_into_batches([], (len, 1))) == []
    assert list(split_into_batches(["", "a"], (len, 0))) == [[""], ["a"]]


def test_a_bypassing_item_neither_ends_nor_fills_the_batch():
    batches = split_into_batches(["a", "XYZ", "b", "c"], (len, 2), bypasses_batch=str.isupper)

    assert list(batches) == [["XYZ"], ["a", "b"], ["c"]]
