"""Well-known services on which anyone can have an address, a page or a short link.

Use of the same service does not relate two messages. Most such services are detected from the mail, since personal mail
uses them too. These are listed because a small or biased sample may not reveal them.
"""

from bulksift.features.mail.domains import get_registered_domain

# Registered domains without their public suffix, since many services have a domain in each country.
_WEBMAIL = """gmail googlemail outlook hotmail live msn yahoo ymail aol icloud me gmx web mail email yandex proton
protonmail zoho fastmail tutanota seznam centrum qq 163 126 sina naver daum hanmail orange libero t-online rediffmail"""
_HOSTS = """google googleapis googleusercontent gstatic youtube youtu vimeo microsoft office sharepoint 1drv windows
apple amazon amazonaws cloudfront cloudflare dropbox box wetransfer adobe docusign canva notion github gitlab wikipedia
facebook instagram twitter x tiktok linkedin pinterest reddit whatsapp wa telegram discord spotify
zoom calendly typeform paypal ebay w3 imgur ipfs geocities tripod angelfire storage firebasestorage s3"""
_GATEWAYS = "urldefense proofpoint mimecast mimecastprotect cudasvc sophos trendmicro cisco spamcop spamhaus avast avg"
_SHORTENERS = "bit bitly t tinyurl goo g forms aka ow is buff rebrand cutt shorturl rb lnkd linktr tiny amzn"
_EMAIL_SERVICES = """sendgrid mailchimp mailchi list-manage mcsv mcdlv rsgsv mandrillapp amazonses awstrack
mailgun sparkpostmail mailjet brevo sendinblue constantcontact rs6 hubspot hubspotemail hubspotlinks klaviyo
klaviyomail klclick exacttarget createsend substack postmarkapp mtasv shopifyemail zendesk"""
_SERVICE_NAMES = frozenset(f"{_WEBMAIL} {_HOSTS} {_GATEWAYS} {_SHORTENERS} {_EMAIL_SERVICES}".split())


def is_shared_service(host: str) -> bool:
    """Return whether `host` belongs to a service shared by unrelated users.

    A user's subdomain such as `shop.github.io` is a separate registered domain.
    """
    return get_registered_domain(host).partition(".")[0] in _SERVICE_NAMES
