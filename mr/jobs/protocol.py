"""Encodes a table block as one line of text, for mrjob's own runner and for a job's list of splits."""

import pybase64

Block = tuple[str, bytes]  # a dataset name and encoded rows of that dataset
Pair = tuple[int, Block]  # the destination shard and the block

_FIRST_DIGIT = ord("A")
_DIGIT_WEIGHTS = (31**3, 31**2, 31, 1)


def encode_shard_key(shard: int) -> bytes:
    """Encode `shard` as four base-31 digits, because Hadoop's key hash is a polynomial in 31.

    Consecutive shard numbers then have consecutive hashes, so they are distributed evenly over any number of reducers.
    """
    return bytes(_FIRST_DIGIT + shard // weight % 31 for weight in _DIGIT_WEIGHTS)


def decode_shard_key(key: bytes) -> int:
    """Decode `key`, an output of `encode_shard_key`, to its shard number."""
    return sum((digit - _FIRST_DIGIT) * weight for digit, weight in zip(key, _DIGIT_WEIGHTS, strict=True))


class BlockProtocol:
    """`SHARD <tab> NAME:BASE64`. It is ASCII on one line, and tolerates the tab that Hadoop may append."""

    def read(self, line: bytes) -> Pair:
        """Implement `read` of mrjob's protocol interface: decode `line` to a shard and a block."""
        key, _, value = line.partition(b"\t")
        dataset_name, _, payload = value.partition(b":")
        return decode_shard_key(key), (dataset_name.decode(), pybase64.b64decode(payload.rstrip(), validate=True))

    def write(self, shard: int, block: Block) -> bytes:
        """Implement `write` of mrjob's protocol interface: encode `shard` and `block` as one line."""
        return b"%s\t%s:%s" % (encode_shard_key(shard), block[0].encode(), pybase64.b64encode(block[1]))
