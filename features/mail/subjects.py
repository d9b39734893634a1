"""Reply and forward prefixes of a subject."""

import re

# Prefixes that match in any letter case.
_CASELESS_PREFIXES = (
    "re|r|fwd?|aw|antw|antwort|doorst|sv|odp|ynt|ilt|vá|továbbítás|trả lời|chuyển tiếp"
    "|απ|σχετ|πρθ|отв|ответ|пересл|відп|השב|הועבר|رد|إعادة توجيه|پاسخ|ตอบกลับ|ส่งต่อ"
    "|回复|答复|回覆|答覆|转发|轉寄|轉發|返信|転送|회신|답장|전달"
)
# Prefixes that are also words or program names, as in "tr: fix a typo", match only as mail clients write them.
_CASED_PREFIXES = r"RES|Res|ENC|Enc|RIF|Rif|WG|Wg|TR|Tr|RV|Rv|VS|Vs|VL|VB|Vb|PD|Pd|BLS|Bls|Trs|Atb\.|Ats\."
_COUNTER = r"(?:\[\d+\]|\(\d+\)|[\^*]\d+)?"
_PREFIX = rf"(?:(?i:{_CASELESS_PREFIXES})|{_CASED_PREFIXES}){_COUNTER} ?[:：] ?"
# The Italian forward prefix "I:" is also a Roman numeral, so it matches only next to another prefix.
_REPLY_PREFIX = re.compile(rf"(?:\[[^\]]{{1,40}}\] ?)?(?:I: )?(?:{_PREFIX}(?:I: )?)+")


def strip_reply_prefix(subject: str) -> str:
    """Return `subject` without its leading reply and forward prefixes."""
    prefix = _REPLY_PREFIX.match(subject)
    return subject[prefix.end() :] if prefix else subject
