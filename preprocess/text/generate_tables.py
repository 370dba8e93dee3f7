"""Prints unicode_tables.inc: how the installed `tokenizers` package classifies each code point.

That package takes its classes from several Rust crates, each frozen at a different Unicode version, so no
one Unicode library agrees with it. Asking it about every code point does.
"""

import textwrap
from collections.abc import Callable

import tokenizers
from tokenizers import normalizers, pre_tokenizers

NFD = normalizers.NFD().normalize_str
CLEAN = normalizers.BertNormalizer(True, False, False, False).normalize_str
BERT_STRIP = normalizers.BertNormalizer(False, False, True, False).normalize_str
STRIP = normalizers.StripAccents().normalize_str
SPLIT_SPACES = pre_tokenizers.WhitespaceSplit().pre_tokenize_str
SPLIT_BERT = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
SPLIT_WORDS = pre_tokenizers.Whitespace().pre_tokenize_str


def changes_under_nfd(char: str) -> bool:
    # Marks of the highest and the lowest combining class swap places unless a starter stands between them.
    between_marks = f"\u0345{char}\u0334"
    return NFD(between_marks) != between_marks


CLASSES: dict[str, Callable[[str], bool]] = {
    "Space": lambda char: not SPLIT_SPACES(char),
    "Control": lambda char: not CLEAN(char),
    "Punctuation": lambda char: len(SPLIT_BERT(f"a{char}a")) == 3,
    "NonspacingMark": lambda char: not BERT_STRIP(char),
    "Mark": lambda char: not STRIP(char),
    "Word": lambda char: len(SPLIT_WORDS(f"a{char}a")) == 1,
    "Decomposable": changes_under_nfd,
}


def ranges(is_member: Callable[[str], bool]) -> list[list[int]]:
    found: list[list[int]] = []
    for code in (*range(0xD800), *range(0xE000, 0x110000)):
        if not is_member(chr(code)):
            continue
        if found and found[-1][1] == code - 1:
            found[-1][1] = code
        else:
            found.append([code, code])
    return found


def main() -> None:
    print(f"// Written by generate_tables.py from tokenizers {tokenizers.__version__}. Ranges are inclusive.")
    for name, is_member in CLASSES.items():
        body = " ".join(f"{{0x{first:X},0x{last:X}}}," for first, last in ranges(is_member))
        print(f"\nconstexpr Range k{name}Ranges[] = {{")
        print(textwrap.fill(body, width=110, initial_indent="    ", subsequent_indent="    "))
        print("};")


if __name__ == "__main__":
    main()
