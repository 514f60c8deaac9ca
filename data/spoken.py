"""Write numbers, currency and abbreviations out as they are spoken, and cut long text into sentences."""

import re
import textwrap
from collections.abc import Callable

from num2words import CONVERTER_CLASSES, num2words

LONGEST_SENTENCE = 250  # characters
CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "sen", "sen"),
}
SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
UNITS = {
    **{"km": "kilometer", "cm": "centimeter", "mm": "millimeter", "kg": "kilogram", "mg": "milligram"},
    **{"ml": "milliliter", "lb": "pound", "lbs": "pound", "oz": "ounce", "min": "minute", "ms": "millisecond"},
    **{"GB": "gigabyte", "MB": "megabyte", "°": "degree", "°C": "degree Celsius", "°F": "degree Fahrenheit"},
    **{"mph": "mile per hour", "km/h": "kilometer per hour", "¢": "cent"},
}
# These never end a sentence, so their full stop goes with them.
TITLES = {
    **{"mr": "mister", "mrs": "missus", "ms": "miz", "dr": "doctor", "st": "saint", "prof": "professor"},
    **{"mt": "mount", "capt": "captain", "gen": "general", "lt": "lieutenant", "sgt": "sergeant", "col": "colonel"},
    **{"rev": "reverend", "hon": "honorable", "gov": "governor", "sen": "senator"},
}
LINKS = {"vs": "versus", "e.g": "for example", "i.e": "that is", "approx": "approximately"}
ENDINGS = {
    **{"etc": "et cetera", "jr": "junior", "sr": "senior", "ltd": "limited", "inc": "incorporated", "co": "company"},
    **{"st": "street", "dr": "drive", "ave": "avenue", "rd": "road", "dept": "department"},
}
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
SIGNS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "×": "times"}
NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
MONEY = f"[{''.join(CURRENCIES)}]"
MONTH = "|".join(MONTHS)


def _any(words: dict[str, str]) -> str:
    return "|".join(re.escape(word) for word in sorted(words, key=len, reverse=True))


def _words(number: str | int, to: str = "cardinal") -> str:
    return num2words(int(number), to=to).replace(",", "")


def _digits(digits: str) -> str:
    return " ".join(map(_words, digits))


def _number(text: str) -> str:
    whole, _, fraction = text.replace(",", "").partition(".")
    spoken = _digits(whole) if len(whole) > 15 or (len(whole) > 1 and whole[0] == "0") else _words(whole)
    return f"{spoken} point {_digits(fraction)}" if fraction else spoken


def _money(sign: str, amount: str, scale: str | None = None) -> str:
    one, many, small, smalls = CURRENCIES[sign]
    whole, _, cents = amount.replace(",", "").partition(".")
    if scale or len(cents) > 2 or len(whole) > 15:
        return " ".join(filter(None, [_number(amount), scale and SCALES.get(scale.lower(), scale), many]))
    units, parts = int(whole), int(cents.ljust(2, "0"))
    spoken = [f"{_words(units)} {one if units == 1 else many}"] if units or not parts else []
    return " and ".join(spoken + ([f"{_words(parts)} {small if parts == 1 else smalls}"] if parts else []))


def _time(hour: str, minute: str, half: str | None) -> str:
    past = f" oh {_words(minute)}" if 0 < int(minute) < 10 else f" {_words(minute)}" if int(minute) else ""
    return _words(hour) + (past or ("" if half else " o'clock"))


def _measure(amount: str, unit: str) -> str:
    noun, _, rest = UNITS[unit].partition(" ")
    return f"{_number(amount)} {noun}{'' if amount == '1' else 's'} {rest}".rstrip()


def _fraction(top: str, bottom: str) -> str:
    if int(top) >= int(bottom):
        return f"{_words(top)} {_words(bottom)}"
    names = {"2": "half", "4": "quarter"}
    return f"{_words(top)} {names.get(bottom) or _words(bottom, 'ordinal')}{'' if top == '1' else 's'}"


def _roman(word: str, tens: str, ones: str) -> str:
    number = 10 * len(tens) + ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"].index(ones)
    counted = word in (
        "Chapter",
        "Part",
        "Book",
        "Volume",
        "Act",
        "Scene",
        "Section",
        "Article",
        "War",
        "Type",
        "Phase",
    )
    return f"{word} {_words(number)}" if counted else f"{word} the {_words(number, 'ordinal')}"


def _decade(number: str) -> str:
    return re.sub("y$", "ie", _words(number, "year")) + "s"


# In order: each rule takes what the later, more general ones would misread.
ENGLISH: list[tuple[str, Callable[..., str]]] = [
    (r"(\d)([½¼¾])", lambda digit, part: f"{digit} and {part}"),
    (r"([½¼¾])", lambda part: {"½": "1/2", "¼": "1/4", "¾": "3/4"}[part]),
    (r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b", lambda year, month, day: f"{MONTHS[int(month) - 1]} {int(day)}, {year}"),
    (r"\b(Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sep|Oct|Nov|Dec)t?\.? (?=\d)", lambda m: next(f"{n} " for n in MONTHS if m in n)),
    (rf"\b({MONTH}) ([0-3]?\d)\b(?![.,:]\d)", lambda month, day: f"{month} {_words(day, 'ordinal')}"),
    (r"(\d(?:st|nd|rd|th) |[a-z,] [A-Z][a-z]+ )(St|Dr)\.(?= [A-Z]|$)", lambda name, w: f"{name}{ENDINGS[w.lower()]}."),
    (rf"\b(?=[A-Z])(?i:({_any(TITLES)}))(?:\.|(?<=[a-z]))\s+(?=[A-Z])", lambda word: TITLES[word.lower()] + " "),
    (r"(?i)\b(mr|mrs)\b\.?", lambda word: TITLES[word.lower()]),
    (r"(?i)^(dr|st)\.? ", lambda word: TITLES[word.lower()] + " "),
    (r"\b(dr|st)\. (?=[a-z])", lambda word: TITLES[word] + " "),
    (rf"(?i)\b({_any(LINKS)})\b\.?", lambda word: LINKS[word.lower()]),
    (
        rf"\b(?i:({_any(ENDINGS)}))\.(?=(\s+[A-Z]|\s*$)?)",
        lambda word, end: ENDINGS[word.lower()] + "." * (end is not None),
    ),
    (r"(?:\b[Nn]o\. ?|#)(?=\d)", lambda: "number "),
    (r"\b([A-Z][a-z]+) (?!I\b)(?=[IVX])(X{0,3})(IX|IV|V?I{0,3})\b(?<![ ][VX])(?<! )", _roman),
    (r"([²³])", lambda power: " squared" if power == "²" else " cubed"),
    (r"(?<=\b[A-Z]\.[A-Z])\.(?= [a-z])", lambda: ""),
    (
        r"(?<![\d-])((?:\(\d{3}\) ?|\d{3}-)\d{3}-\d{4}|\d{3}-0\d{3})\b",
        lambda phone: ", ".join(map(_digits, re.findall(r"\d+", phone))),
    ),
    (rf"({MONEY})({NUMBER})[-–]{MONEY}?(?=\d)", lambda sign, low: f" {_number(low)} to {sign}"),
    (rf"(?<=\d)[-–](?={MONEY}?\d)", lambda: " to "),
    (rf"(?<![\w.,])[-−–](?={MONEY}?\.?\d)", lambda: "minus "),
    (r"(?<![\w.])\.(?=\d)", lambda: "0."),
    (
        rf"(?i)({MONEY}) ?({NUMBER})(?: ?(thousand|[mb]illion|trillion|bn)\b|([kmb])\b|s\b)?",
        lambda s, n, a, b: f" {_money(s, n, a or b)} ",
    ),
    (rf"(?<![\d.,])({NUMBER}) ?({MONEY})", lambda amount, sign: f" {_money(sign, amount)} "),
    (r"(?i)(?<=\d) ?([ap])\.?m\b(?:\.(?! ?$|(?-i: [A-Z])))?", lambda half: f" {half.upper()}M"),
    (r"\b([012]?\d):([0-5]\d)\b(?=( [AP]M)?)", _time),
    (r"\b(\d{1,12}(?:,\d{3}){0,3})(?:st|nd|rd|th)\b", lambda number: _words(number.replace(",", ""), "ordinal")),
    (r"'?\b(1[1-9]\d0|20\d0|[2-9]0)'?s\b", _decade),
    (r"(?<=\d) (?=[1-9]/[2-9]\b)", lambda: " and "),
    (r"(?<![\d/.])([1-9])/([2-9]|16|32)(?![\d/]|\.\d)", _fraction),
    (rf"(?<![\d.,])({NUMBER}) ?({_any(UNITS)})(?!\w)", _measure),
    (r"(?<![\d.,])(1[1-9]\d\d|20\d\d)(?![\d%]|[.,]\d)", lambda year: f" {_words(year, 'year')} "),
    (r"(?<=\d)\.(\d+)\.(?=\d)", lambda part: f".{part} point "),
    (rf"({NUMBER})", lambda number: f" {_number(number)} "),
    (rf"({_any(SIGNS)})", lambda sign: f" {SIGNS[sign]} "),
]


def spell_out(text: str, language: str, for_espeak: bool) -> str:
    """English has rules of its own. espeak reads other languages' numbers, once a currency sign follows its amount."""
    code = language.lower().partition("-")[0]
    text = re.sub(
        r"(?<![\d.,])[1-9]\d{0,2}(?:[ \u00a0\u202f]000|[\u00a0\u202f]\d{3})(?:\s\d{3})*(?!\d)",
        lambda match: "".join(match[0].split()),
        text,
    )
    if code == "en":
        for pattern, rule in ENGLISH:
            text = re.sub(pattern, lambda match, rule=rule: rule(*match.groups()), text)  # type: ignore[misc]
    else:
        text = re.sub(rf"({MONEY}) ?(\d+(?:[.,]\d+)*)", r"\2 \1", text)
        if not for_espeak and code in CONVERTER_CLASSES:  # only plain whole numbers: separators differ by language
            whole = r"(?:(?<!\w)-)?(?<![\d.,])\d{1,12}(?![.,]?\d)"
            text = re.sub(whole, lambda match: f" {num2words(int(match[0]), lang=code)} ", text)
    return re.sub(r" (?=[,.;:!?])", "", " ".join(text.split()))


def sentences(text: str) -> list[str]:
    """Split spelt-out text after sentences, but not after initials. Very long ones are split at commas or spaces."""
    pieces = []
    for sentence in re.split(r"(?<!\b[A-Z]\.)(?:(?<=[.!?…।؟])|(?<=[.!?…][\"'”’»)]))\s+(?![a-z])|(?<=[。！？])", text):
        line = ""
        for clause in re.split(r"(?<=[,;:，])\s+", sentence):
            if line and len(line) + len(clause) >= LONGEST_SENTENCE:
                pieces.append(line)
                line = ""
            *full, line = textwrap.wrap(f"{line} {clause}".strip(), LONGEST_SENTENCE) or [""]
            pieces += full
        pieces.append(line)
    return [piece for piece in pieces if piece]
