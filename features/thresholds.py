"""The algorithm's thresholds, grouped by subject, each with its rationale.

User-configurable values are in `models/settings.py`, and input limits in `mail/limits.py`. Buffer and batch sizes do
not affect results, and are defined next to their code.
"""

from typing import Final


class Report:
    """When a journal report or an abuse report has authored content, and is therefore treated as ordinary mail."""

    MIN_AUTHORED_WORDS: Final = 8  # fewer words cannot contain an offer, and may be a greeting or a name
    NOTICE_CHARS: Final = 1000  # a genuine report's notice is two or three sentences
    NAME_WORDS: Final = 4  # maximum for a display name in a journal's recipient list


class Boundary:
    """The evidence that a sample of a site's mail must contain before a host's header fields are trusted."""

    SAMPLE_MESSAGES: Final = 1000  # a route used by 1% of the mail then occurs about ten times
    MIN_MESSAGES: Final = 5  # per receiver; fewer may all come from one sender
    SUFFICIENT_MESSAGES: Final = 100  # a smaller sample extends an earlier run's boundary instead of replacing it
    MIN_SHARE: Final = 0.01  # of the sample, for a host, an authserv-id or a relay's network
    RELAY_SHARE: Final = 0.75  # of a receiver's mail; some spam bypasses a gateway, and no sender reaches this share
    MIN_GATEWAY_CLIENTS: Final = 3  # a sender's outbound server has only one or two client hosts
    RESULT_SHARE: Final = 0.5  # of a receiver's mail. A DKIM filter writes no result for unsigned mail
    MIN_POOL_ADDRESSES: Final = 4  # a relay with this many addresses in one network has unsampled ones there too
    IPV4_POOL_BITS: Final = 24  # the smallest routed network
    IPV6_POOL_BITS: Final = 32  # one operator's allocation


class Visible:
    """When HTML text counts as hidden from the recipient."""

    PAGE_PIXELS: Final = 1024  # width of a mail client's viewport
    MIN_FONT_PIXELS: Final = 4  # smaller text is illegible; small print is 8 px or more
    MIN_CONTRAST: Final = 0.09  # in any RGB channel: #e8e8e8 on white. Grey small print has 0.2 or more
    MIN_SCALE: Final = 0.1  # of a transform or a filter: it reduces 16 px text to under 2 px
    BOX_PIXELS: Final = 2  # a box of at most this size displays no character
    MAX_NEGATIVE_OFFSET_PIXELS: Final = (
        900  # pixel offset left or up beyond which a line of text is outside the viewport
    )
    MAX_POSITIVE_OFFSET_PIXELS: Final = 2000  # pixel offset right or down beyond which users do not scroll


class AuthoredText:
    """Where the authored text ends."""

    FOOTER_CHARS: Final = 1200  # maximum distance of a list's notices from the end, even with an advertisement
    NOTICE_CHARS: Final = 300  # a delimited list notice is identifiable from its first lines
    SIGNATURE_CHARS: Final = 1200  # a "-- " further from the end is followed by more than a signature
    GREETING_WORDS: Final = 4  # with at most this many words above a "-- ", the text below it is the message
    GREETING_CHARS: Final = 25  # the same for scripts without spaces
    NAME_CHARS: Final = 80  # unless the text below is at most this long: a name and a phone number
    FORM_LINES: Final = 3  # "When, where, who" is an invitation; a header has sender, time, recipient and subject
    HEADING_CHARS: Final = 250  # two or three lines: the heading of a header block, or a mobile signature
    BANNER_CHARS: Final = 120  # a banner names the sender in its first sentence
    SCANNER_NOTICE_CHARS: Final = 200  # one or two sentences and a link
    MAX_NOTE_CHARS: Final = 100  # above a notice; a longer text is clustered without it, as boilerplate
    MIN_CHARS: Final = 3  # if less remains in a message that is not a reply, the apparent history is the message


class Terms:
    """The terms that represent a message in clustering and in training."""

    CLUSTERED: Final = 256  # word pairs retained per text; a sample of 256 estimates a cosine to within about 0.03
    CLASSIFIED: Final = 200  # words retained for the term score; more did not improve verdicts
    MIN_WORDS: Final = 8  # a shorter text is no evidence of a common origin
    COVER_NOTE_WORDS: Final = 16  # a shorter text with attachments only refers to them: "please see attached"
    SHORT_TEXT: Final = 24  # texts with fewer pairs overlap by chance, so they also get whole-text terms
    NAME_REMOVAL_MAX_WORDS: Final = 60  # words; in a shorter text, the recipient's name contributes too much distance
    WHOLE_TEXT: Final = 3  # number of whole-text terms that separates two short texts differing in one word


class Attached:
    """When a message is represented by its attachments."""

    MAX_COVER_WORDS: Final = 30  # a text that only refers to its attachment is shorter
    MAX_COVER_CHARS: Final = 400  # the same for scripts without spaces
    LOGO_PIXELS: Final = 200  # a signature's logo or banner has a smaller height; an advert or a QR code does not
    MIN_NUMERIC_SHARE: Final = (
        0.15  # minimum share of words with a digit for a document to be identified by its numbers
    )


class Indicators:
    """When a shared link or contact connects differing texts into one campaign."""

    CONTEXT_WORDS: Final = 8  # context on each side: longer than a call to action, shorter than a footer
    MAIN_SITE: Final = 0.25  # minimum share of a text's links for one site to be its main link target
    OPAQUE_CHARS: Final = 32  # a link with a token this long may be a mailing service's, shared by its customers
    SAMPLE: Final = 64  # distinct Message-IDs sampled per indicator, which bounds the shuffle
    PERSONAL: Final = 0.1  # share of quoting replies in the sample at which an indicator counts as personal
    SKETCH_TERMS: Final = 3  # terms in a text's sketch: copies share them, and rewordings of one offer rarely do
    MIN_DISTINCT_TEXT_RATIO: Final = 0.7  # minimum ratio of distinct texts to samples
    MIN_HISTORY: Final = 5  # Message-IDs of one address; spam that changes its address sends fewer from each
    VARIED: Final = 0.5  # minimum ratio of distinct contexts to samples; less means a footer, or copies of a few texts


class Template:
    """A message's second vector, which connects the issues of a newsletter."""

    TERMS: Final = 48  # tag trigrams retained; a design has few distinct ones
    MIN_TAGS: Final = 10  # any mail client wraps a short text in nearly this many tags
    SMALL_PRINT_CHARS: Final = 300  # of a plain text: about the length of an unsubscribe notice


class Weights:
    """Term weights for the distance between two texts."""

    IDF_CAP: Final = 9.0  # bits; terms rarer than 1 in 512 weigh the same, so weights do not grow with the corpus
    IDF_FLOOR: Final = 3.0  # without a floor, a campaign that dominates the corpus loses its shared terms
    RARE_RATIO: Final = 3  # a term this many times rarer than the typical term is padding, a spun word or a name
    RARE_WEIGHT: Final = 0.3  # relative to the typical term; at 0, texts that share only a footer would be equal
    TYPICAL_DF_SHARE_ALL_TERMS: Final = (
        0.4  # share of all terms that must reach the typical df; over half may be padding
    )
    TYPICAL_DF_SHARE_SHARED_TERMS: Final = (
        0.5  # the same for terms with df > 1, so that one footer does not merge campaigns
    )
    MIN_SHARED_TERMS: Final = 20  # fewer common terms may be stock phrases, so no term is damped
    STOCK_PHRASE_DF: Final = 24  # a term with a higher df may distinguish one stock phrase from another
    MIN_TYPICAL_DF_SHARE: Final = (
        0.45  # share of terms near the typical df; a campaign's terms reach it, natural language does not
    )
    MIN_RECORDS: Final = 100  # with fewer records, a campaign's field values would seem common and get no weight


class Boilerplate:
    """Detection of undelimited banners, disclaimers and footers."""

    LINE_WORDS: Final = 9  # length of a text's prefix, middle and suffix excerpts: about a line
    SAMPLE: Final = 12  # messages sampled per affix, which bounds the shuffle
    MIN_MESSAGES: Final = 3  # with different subjects; two may share a suffix by quoting each other
    UNIQUE_LINES: Final = 0.34  # share of samples with a mostly unique line; a changed name is not enough
    UNRELATED_SENDERS_UNIQUE_LINES: Final = 0.6  # the same if all senders differ, as in variants of one spam
    MIN_RECURRING_WORD_SHARE: Final = (
        0.15  # minimum share of those lines' words that recur in another sample, for natural language
    )
    LANGUAGE: Final = 0.15  # or minimum share of their pairs that occur elsewhere; random padding has almost none
    # for unrelated senders, minimum share of pairs rarer than the affix; less means one shuffled text
    RARE_PAIRS: Final = 0.1
    BANNER_TERMS: Final = 80  # a warning banner is a few lines; texts that share a longer prefix are copies
    SHARED_DF: Final = 0.8  # a suffix term is in nearly all messages with the suffix; wrapping and sampling lose a few
    RARE_TERM_VOTES: Final = 3  # votes of a rare pair for the cut position, as authored text has common pairs too
    STABLE_TERMS: Final = 192  # of a long text's 256 terms, those that a text one third longer also retains
    SMALL_PRINT_SHARE: Final = 0.45  # share of a text at which two campaigns with that small print become neighbours
    SMALL_PRINT_STEP: Final = 1.1  # minimum ratio of the small print's df to that of the campaign-specific terms
    MIN_AUTHORED_TERMS: Final = 9  # above the small print: more than a greeting or headline that varies in a campaign
    MIN_UNIQUE_TERMS: Final = 4  # of those, terms in no other campaign: an advert is mostly stock phrases
    MAX_ENTRIES: Final = 1_000_000  # affixes broadcast to every task: 16 MB


class Flags:
    """Thresholds for the message flags that the label model uses."""

    HIDDEN_CHARS: Final = 300  # a newsletter's hidden preview line is shorter
    OPT_OUT_CHARS: Final = 1500  # maximum distance of an unsubscribe notice from the end; earlier, it is subject matter


class Canopy:
    """Limits on the number of exact distance computations."""

    SMALL_RUN: Final = 30_000  # messages; up to this size, the additional comparisons take under a second
    LARGE: Final = 150  # members; a larger canopy is mostly copies, for which any few pivots suffice
    PIVOTS: Final = 4  # of a canopy: enough to make each member core under the default `min_points`
    NARROW_KEYS: Final = 4  # in a larger run; copies that share 90% of their terms miss all keys in 1 of 70 cases
    SMALL_RUN_PIVOTS: Final = 64  # compares mid-sized canopies exhaustively, to find single pairs that bridge clusters
    COMPARISONS: Final = 3  # for each point, times `PIVOTS`. Exact DBSCAN's last 1 to 3% takes four times as many
    SMALL_RUN_COMPARISONS: Final = 24  # the same in a small run, which then agrees with exact DBSCAN to 0.997


class Evidence:
    """Sample sizes per cluster, so that no reducer receives all of a large cluster."""

    SKETCH: Final = 1024  # distinct counts are exact below this, and within about 3% beyond
    STORED_SKETCH: Final = 256  # per campaign and week, for the counts over a store's weeks
    MEMBER_SAMPLE: Final = 200  # members whose subjects, senders, links and times are read
    # members whose text is read and may be trained on; capped so that no campaign dominates
    REPRESENTATIVES: Final = 10
    PERSISTED_REPRESENTATIVES: Final = (
        5  # representatives that later weeks cluster with: one more than a canopy's pivots
    )
    OUTLIERS: Final = 3  # least typical members displayed: enough to notice an incorrect merge


class Senders:
    """Sender profiles, from the mail that an address sends and receives."""

    SKETCH: Final = 256  # elements retained per set; a larger count is estimated to within about 6%
    SAMPLE: Final = 32  # Message-IDs per sender, which estimate a percentage to within about 9 points
    MAX_ESTIMATE_ERROR: Final = 2  # factor, for a message count that is estimated from a full sample
    TERMS: Final = 8  # lowest terms retained per sampled message, to estimate the overlap of the texts


class Correspondents:
    """When a sender counts as a person, whose campaign is not displayed."""

    MIN_PERCENT: Final = 5  # of the recipients who write to the sender; a newsletter's is far lower
    MIN_REPLY_DAYS: Final = 2  # or days with a quoting reply; one burst of forged replies is not enough


class Categories:
    """Conversion of the log odds of spam to a category, and their adaptation to a site."""

    SPAM_LOG_ODDS: Final = 3.0  # far above 0, because calling wanted mail spam is the costlier error
    WANTED_LOG_ODDS: Final = 1.0  # between the two, a message has no category
    MEMBER_SPAM_LOG_ODDS: Final = -2.0  # a member of a spam campaign is spam unless it is confidently wanted
    # Log likelihood ratios of spam to wanted mail. A spammer can authenticate a domain of its own, and most do.
    AUTHENTICATED_LOG_ODDS: Final = -0.25
    UNVERIFIED_LOG_ODDS: Final = 2.0
    FORGED_LOG_ODDS: Final = 2.0  # a message that fails is unverified too
    SPAM_TERM_WEIGHT: Final = 0.5  # phishing has the words of a real notice, and a sender chooses them
    SAMPLE_SIZE: Final = 2000  # bulk messages for the term scores, which bounds the time of their fits
    TERMS: Final = 20_000


class Profiles:
    """Statistics that describe a campaign."""

    BURST_SECONDS: Final = 3600  # one mailing takes about an hour


class Privacy:
    """When a campaign's text may be displayed."""

    MIN_RECIPIENTS: Final = 5  # mailboxes. Fewer may be one household, or one person's aliases
    MIN_SPAM_SITES: Final = 3  # or domains that send one spam, which is then no secret between two parties
    CONTACT_SHARE: Final = 0.1  # share of recipients who have written to the sender, if a person mails their contacts


class Operations:
    """When campaigns that share infrastructure have one sender."""

    SHARE: Final = 0.34  # share of a campaign's members that must have a host; botnet hosts coincide by chance
    MAX_ITEMS: Final = 10  # items retained per campaign
    MAX_CAMPAIGNS: Final = 25  # a host shared by more campaigns belongs to a service
    PERSONAL: Final = 0.1  # share of a contact's occurrences in personal mail; less is missed spam and its victims
    CONFIDENT_PERSONAL: Final = 0.35  # score below which a message's use of a host is benign


class Matching:
    """How `score` matches a message to a known campaign."""

    TERMS: Final = 48  # per signature: this many estimate a share to within about 0.07
    ANCHORS: Final = 8  # indexed terms per signature; a copy with 60% of the terms lacks all in 1 of 1,500 cases
    CANDIDATE_TERMS: Final = 160  # a representative's lowest terms, which a longer copy also retains
    SHARE: Final = 0.55  # share of a signature that a copy must contain: slightly under the cosine of two neighbours
    MAX_SHARE: Final = 0.95  # a signature that needs more to exclude personal mail would also miss most copies
    # tolerance, so that one planted message cannot disable a large campaign's signature
    MEMBERS_PER_FALSE_MATCH: Final = 100
    MAX_LENGTH_RATIO: Final = (
        3  # ratio to the campaign's term count above which a text merely contains the campaign's text
    )
    SIGNATURES: Final = 4  # per family and campaign, which may have several variants
    CANDIDATES: Final = 16  # signatures checked per anchor, which bounds the cost of a stock phrase


class Learning:
    """Adaptation of the label model to a site, and training of the forest."""

    CONFIDENT_LOG_ODDS: Final = 2.0  # a message beyond this, in either direction, is a training example
    CERTAIN_LOG_ODDS: Final = 4.0  # a cluster above this is a campaign, whatever its words
    MIN_EXAMPLES: Final = 20  # per class, outside each fold; with fewer, the label model alone is more accurate
    BULK_MAJORITY_WEIGHT: Final = 0.5  # of the class ratio's log odds; a higher one raises the false-positive rate
    TERM_MARGIN: Final = 0.5  # log odds subtracted from the term score, which repeats the label model's false positives
    MAX_SEPARATION: Final = 4.0  # standard deviations; real mail has up to 3.6, and more says little about new mail
    TEMPERATURE: Final = 2.0  # divides the sum of the two log odds, whose evidence overlaps
    MIN_TERM_DEVIATION: Final = 0.15  # of a class's term scores, in SVM margins; copies of one text have none
    TERM_SMOOTHING: Final = 0.002  # share of a term's overall rate that is added to its rate in each class
    SVM_COST: Final = 2.0  # scikit-learn's C
    FOLDS: Final = 3  # more did not improve verdicts
    ROUNDS: Final = 2  # of adaptation; more did not improve verdicts
    TERMS: Final = 100_000  # in the term score, which keeps a model near a megabyte
    SAMPLE_GROWTH_MIN_MESSAGES: Final = 250_000  # up to this count, a larger sample would cost more than reading them
    MAX_SAMPLE_SIZE: Final = 120_000  # the driver keeps the sample in memory and trains on it
    CANDIDATE_FACTOR: Final = 3  # times `features`, by gain; a rare term has a high gain ratio but covers little mail
    # a record field this accurate on both classes by itself is an earlier filter's verdict
    LEAKAGE_ACCURACY: Final = 0.93


class Feedback:
    """Users' spam and not-spam clicks."""

    MAX_VOTES_PER_USER: Final = 20  # only the latest count: too few for one hostile user to bias a model


class History:
    """How much history a week of a store uses beyond its `window`."""

    CAMPAIGN_WINDOWS: Final = 3  # times the window: a quarter, so that a monthly or seasonal campaign keeps its id
    MIN_NEW_SHARE: Final = 0.33  # less new mail than this share of the last model's sample would change it little
    SENDER_WEEKS: Final = 52  # training weeks whose senders count: correspondents write within a year
    # of a typical week's mail; less, dated after all other mail, does not set the current week
    LIVE_SHARE: Final = 0.05
    MAX_WEEKS: Final = 520  # weeks that a sparse week reads to fill its sample, which bounds the files opened


class Verdict:
    """Conversion of a score to a verdict."""

    MIN_THRESHOLD: Final = 0.75  # above 0.5, because a false positive is the costlier error
    MAX_THRESHOLD: Final = 0.95  # replies to spam must not raise the threshold until nothing is bulk
    # drop in the share of known header shapes; smaller for a site's later mail, larger for another site
    DRIFT: Final = 0.1
    DRIFT_MESSAGES: Final = 20  # fewer may differ by chance
    OVERRIDE_SCORE: Final = 0.95  # users do reply to spam, so a forest score this high overrides a reply
