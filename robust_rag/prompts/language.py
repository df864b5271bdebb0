"""Whether a text is in another language than English, from its script and its small words.

Names, titles, quotations, code and tables are no sign of a language, and a text that shows no
sign counts as English.
"""

import re
import unicodedata
from collections.abc import Iterator

_ENGLISH = """the and what who whom whose which when where why how does did that this these those
    with from were been have its his she they their there you your our not can would should
    could many much about into than then but or it if must each other only after before between"""
_ALSO_ENGLISH = "a an of in on at to for by as is are was be do he we i has had her all per will"
_VERBS_AND_ASKING = {
    "French": """est sont était été ont avez peut quel quelle quels quelles qui quoi où quand
        combien pourquoi dans avec cette ces nous vous ils fait écrit trouve être aussi très""",
    "Spanish": """qué cuál cuáles quién quiénes cuándo dónde cómo cuánto cuánta cuántos cuántas
        cual quien cuando donde cuanto cuantos está están fue fueron tiene tienen puede también""",
    "Portuguese": "qual quais quem onde quantos quantas é foi foram não uma têm fica pode",
    "Italian": "è sono quale quali quando quanto quanti quante perché che scritto stato hanno",
    "German": """ist sind wer wie wann warum welche welcher welches welchem wieviel viele wird
        wurde wurden werden haben nicht eine einen einem einer auch für nach kann liegt gibt
        beträgt kostet heißt schrieb sich ich""",
    "Dutch": "het wat welke waar wanneer waarom hoe hoeveel zijn werd wordt heeft niet een voor",
    "Nordic": """är vad vem vilken vilket när hur och inte hvad hva hvem hvor hvilken hvornår
        når ikke på blev ble skrev""",
    "Finnish": "mikä mitä kuka missä milloin kuinka oli ovat että",
    "West Slavic": """jest są jaka jaki jakie kto gdzie kiedy czy się był była oraz który która
        jaké jaký jaká kdo kde kdy kolik jsou byl byla""",
    "South Slavic": "koji koja koje tko gdje kada koliko što šta nije",
    "Romanian": "este sunt unde când câte câți fost și în pentru",
    "Hungarian": "melyik mikor hány mennyi egy és hogy",
    "Turkish": "nedir neresi neresidir kimdir nerede hangi kaç bir için ile olarak değil zaman",
    "Indonesian": "apa apakah siapa berapa kapan dimana adalah yang dari dengan untuk tidak itu",
    "Vietnamese": "là của và không được những gì nào đâu nhiêu có",
    "Swahili and Tagalog": "gani nini wapi upi katika kwa ano sino saan kailan mga",
}
_LINKS = """le la les un une des du de et en au aux par sur il elle se ne pas que el los las una
    del y es por con para su al o os um da das dos em na ao e di lo gli nel della nella ha fu chi
    der den dem ein und von zu im mit auf aus bei wo van op og er av af att ett som til ja w z je
    od u ve ne kim az mi ki dan ini ke ni ya wa ang ng sa ay si cu din"""
"""These join the parts of names too: "rio de janeiro", "la la land"."""

_FOR_ENGLISH = dict.fromkeys(_ALSO_ENGLISH.split(), 0.5) | dict.fromkeys(_ENGLISH.split(), 2.0)
_FOR_OTHER = dict.fromkeys(_LINKS.split(), 0.5) | dict.fromkeys(
    " ".join(_VERBS_AND_ASKING.values()).split(), 2.0
)
_ENOUGH = 1.5
_ENOUGH_IN_A_LINE = 6.0
_PROSE_WORDS = 8

_OPENS_IN_ENGLISH = re.compile(r"\W*+(?:\w{2,4} )?(?:wh(?:at|o|om|ose|ich|en|ere|y)|how)\b", re.I)
_QUOTED = re.compile(
    r'"[^"\n]{1,400}+"|“[^“”\n]{1,400}+”|«[^«»\n]{1,400}+»|\([^()\n]{1,400}+\)|^> .*', re.MULTILINE
)
_PHRASE = re.compile(r"(?<![\w./\\@$=<-])[^\W\d_]++(?:[ '’-][^\W\d_]++| \d++(?= ))++(?![(=\w])")
_WORD = re.compile(r"[^ '’-]+")
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_OTHER_SCRIPT = re.compile(
    rf"[{_UNSPACED}]{{2,3}}|[\u0370-\u0dff\u10a0-\u139f\u1f00-\u1fff\uac00-\ud7af]{{2,}}"
)
"""A word, or about a word's worth of a script that has no spaces."""
_PLAIN_WORD = re.compile(r"\b[a-z]{3,}+\b")
_ENGLISH_SPELLING = re.compile(r"th|wh|gh|ck|ea|ow|[^aeiou]y\b|(?:ed|ing|ion|er|[^aiou]s)\b")


def is_foreign_question(question: str) -> bool:
    return not _OPENS_IN_ENGLISH.match(question) and is_foreign(question)


def is_foreign(text: str) -> bool:
    """Whether the text, or a whole sentence on a line of its own, is in another language."""
    text = unicodedata.normalize("NFC", text)
    unquoted = _QUOTED.sub(" | ", text)
    if _PHRASE.search(unquoted):
        text = unquoted
    lines = text.splitlines()
    return _outweighs(text, _ENOUGH) or (
        len(lines) > 1 and any(_outweighs(line, _ENOUGH_IN_A_LINE) for line in lines)
    )


def _outweighs(text: str, enough: float) -> bool:
    """Whether there are enough signs of another language, and more than of English."""
    phrases = [list(_common_words(phrase)) for phrase in _PHRASE.findall(text)]
    words = [word for phrase in phrases for word in phrase]
    english = sum(_FOR_ENGLISH.get(word, 0.0) for word in set(words))
    other = sum(_FOR_OTHER.get(word, 0.0 if word.isascii() else 0.5) for word in set(words))
    if not text.isascii():
        script = len(_OTHER_SCRIPT.findall(text))
        if script >= enough and script > len(_PLAIN_WORD.findall(text)) + english:
            return True
        other += _ENOUGH * ("¿" in text)
    if english <= 0.5 and any(map(_is_unlisted_prose, phrases)):
        other += _ENOUGH
    return other >= enough and other >= english + 1


def _common_words(phrase: str) -> Iterator[str]:
    """A phrase's words in lower case, without names and the small words inside them."""
    words = _WORD.findall(phrase)
    for at, word in enumerate(words):
        before, after = words[at - 1] if at else "", "".join(words[at + 1 : at + 2])
        lower = word.replace("İ", "i").lower()
        small = lower in _FOR_ENGLISH or _FOR_OTHER.get(lower, 0.0) < _ENOUGH
        if word.islower():
            if not (small and at > 1 and before.istitle() and after.istitle()):
                yield lower
        elif at == 0 and word.istitle() and after.islower() and after not in ("de", "da", "von"):
            yield lower


def _is_unlisted_prose(words: list[str]) -> bool:
    """A long phrase that is not spelled like English, in a language that has no list here."""
    spelled = sum(_ENGLISH_SPELLING.search(word) is not None for word in words)
    return len(words) >= _PROSE_WORDS and len(set(words)) > 4 and spelled < len(words) / 8
