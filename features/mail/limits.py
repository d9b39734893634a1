"""Limits on one message. docs/input.md explains each."""

# Above these limits, the message is unreadable.
MAX_MESSAGE_BYTES = 160 * 2**20
MAX_HEADER_BYTES = 2 * 2**20
MAX_TOTAL_HEADER_BYTES = 16 * 2**20
MAX_PARTS = 5_000
MAX_NESTING = 200
MAX_NESTED_BYTES = 2**31
MAX_UNPACKED_BYTES = 160 * 2**20
MAX_BOUNDARY_LINES = 2_000_000

# Above these limits, the input is rejected.
MAX_ARCHIVE_NESTING = 4
MAX_SKIPPED_BYTES = 2**30
MAX_TAR_HEADER_BYTES = 16 * 2**20
MAX_COPIED_ZIP_BYTES = 64 * 2**30  # Google Takeout makes zips of up to 50 GB

# Above these limits, the remainder is excluded from the features.
MAX_MARKUP_CHARS = 2**20
MAX_TEXT_CHARS = 2**20
MAX_AUTHORED_CHARS = 16_000
MAX_LINKS = 200
MAX_REPAIRS = 1_000_000
MAX_PARSED_ELEMENTS = 1_000_000  # that the parser could create from one HTML part, which bounds its memory
MAX_ELEMENTS = 200_000  # of one HTML part, with those that the parser repeats
MAX_CLONED_CHARS = 2**26  # of attributes that the parser repeats in one HTML part
MAX_SELECTOR_STEPS = 1_000_000  # elements visited to apply one HTML part's style sheets
MAX_STYLE_SHEET_CHARS = 2**17  # of one HTML part, without embedded base64 data

# Above these limits, only the digest of an attachment is recorded.
MAX_OPENED_FILES = 3  # of one message
MAX_FILE_BYTES = 20 * 2**20
MAX_CALENDAR_CHARS = 2**17
MAX_PIXELS = 64_000_000  # more than a phone camera produces
MAX_DECODED_IMAGE_BYTES = 64_000_000  # 16 million pixels in colour; a JPEG is decoded at a reduced scale
MAX_FILE_SECONDS = 3  # of CPU, for one PDF or image
MAX_FILE_MEMORY = 2**30
MAX_PDF_PAGES = 3  # pages read per PDF

# Above these limits, a PDF's first page is not rendered. Its text and links are still read.
MAX_PDF_OBJECTS = 20_000
MAX_PDF_OVERDRAW = 100  # the sum of the objects' bounding box areas, in page areas
