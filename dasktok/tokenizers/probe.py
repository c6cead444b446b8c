"""Hard strings, on which two ways to tokenize must agree before a run relies on them."""

from collections.abc import Callable, Sequence

HARD_STRINGS = (
    "",
    " ",
    "\n",
    "A plain sentence, with a comma. And another!",
    "  two before, three after   ",
    "a  1 b   22\t333 4444 1234567890 3.14159 1,000,000",
    "I'm sure they'll say it's Ann's; WE'VE, HE'D, DON'T, l’été, it'ſ",
    "one\r\ntwo\rthree\n\n\nfour \n \n\tfive\x0b\x0c",
    "def f(x):\n        return x**2  # square\n\t\t}\n/* path/to/\n// file */",
    "camelCase HTTPServer snake_case ǅungla İstanbul STRAẞE ΟΔΟΣ",
    "caf\u00e9 cafe\u0301 q\u0307\u0323 \u212b \u212a \ufb01 \uff21 \u2460 \u00bd \u00b2",
    "\u00a0no\u00a0break\u2003em\u3000wide\u2028line\u0085next\u200bzero\u200d\ufeff\u180e",
    "\x00nul\x01\x04\x1b[0m\x1c\x1f\x7f\x9f\ufffd\ue000\U0010ffff",
    "中文分词，日本語のテキスト。한국어 \u1112\u1161\u11ab",
    "Привет, мир! مرحبا ١٢٣ שָׁלוֹם नमस्ते क़ สวัสดี",
    "👩‍👩‍👧 🇧🇷 👍🏽 ❤️ 𝔘𝔫𝔦 𠮷",
    "https://example.org/a?b=c&d=%20#e <b>&amp;</b> ▁Ġ##",
    "a" * 300 + " " * 70 + "=" * 130 + "\n" * 20 + "9" * 40,
)


def probe_texts(added_tokens: Sequence[str]) -> list[str]:
    """The hard strings, and the tokenizer's first and last added tokens among spaces, letters and themselves."""
    tokens = dict.fromkeys([*added_tokens[:24], *added_tokens[-24:]])
    return [*HARD_STRINGS, *(f"{token}a{token}b  {token}  c {token}{token}\n{token[:-1]}" for token in tokens)]


def probe(
    ids_of: Callable[[str], list[int]], texts: list[str], refusal: type[Exception] = Exception
) -> list[list[int] | None]:
    """The ids of each text, or None where it is refused. The libraries refuse with a bare Exception."""

    def attempt(text: str) -> list[int] | None:
        try:
            return ids_of(text)
        except refusal:
            return None

    return [attempt(text) for text in texts]


def first_difference(texts: list[str], ours: list[list[int] | None], theirs: list[list[int] | None]) -> str | None:
    """Return the first text for which the two results differ, quoted for a message."""
    return next((ascii(text[:60]) for text, a, b in zip(texts, ours, theirs, strict=True) if a != b), None)
