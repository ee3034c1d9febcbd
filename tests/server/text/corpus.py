"""Text that exercises a tokenizer: many scripts, code, and the corners of Unicode."""

import random

PROSE = [
    "The ferry leaves at 7:45, and if we're late they won't wait. I'd rather walk; she'll cycle.",
    "IT'S LOUD, THEY'RE HERE, WE'VE WON, I'M DONE, YOU'LL SEE, HE'D GO, it'ſ odd, don’t ask.",
    "Über den Fluß führt eine schmale Brücke; die Straßenbahnhaltestelle liegt GROẞ dahinter.",
    "L'été dernier, où étais-tu ? « Près du cœur de la forêt », répondit-elle à Noël.",
    "¿Cuántos años tiene el niño? ¡Mañana cumple ocho! Não há pão na estação.",
    "Zażółcić kartkę łatwo, ale příliš mnoho čaje škodí. Őszi szél fúj.",
    "İstanbul'da ılık bir akşam; DİYARBAKIR'da ışıklar yandı.",
    "Sáng nay tôi uống cà phê sữa đá ở một quán nhỏ cạnh hồ.",
    "Вечером над рекой поднялся туман, и паром ушёл без нас. Їжак з'їв ґрушу.",
    "Ο ΔΡΟΜΟΣ προς το λιμάνι ήταν άδειος· ἡ θάλασσα ᾖδε.",
    "今天早上下了一场小雨，所以我们九点半才出发。臺灣的夜市很熱鬧！",
    "駅の近くのカフェで、コーヒーを２杯飲みました。ﾊﾝｶｸｶﾞﾅ、㈱、㍿、㋿。",
    "오늘 저녁에는 친구와 함께 한강을 따라 걸었습니다. ㅋㅋㅋ",
    "وصل القطار إلى المحطة في الساعة ٣:٤٥، وكانَ الجوُّ بارِدًا. ﷺ ۱۲۳",
    "הרכבת יצאה בשעה שמונה, וְהַיֶּלֶד נרדם ליד החלון.",
    "आज सुबह बाज़ार में बहुत भीड़ थी, इसलिए हम १० बजे लौटे। क़लम कहाँ है?",
    "আজ বিকেলে নদীর ধারে হাঁটতে যাব। இன்று மாலை மழை பெய்யும்.",
    "เมื่อเช้านี้ฝนตกหนักทำให้รถติดมาก ສະບາຍດີ សួស្តី བཀྲ་ཤིས།",
    "დღეს კარგი ამინდია։ Այսօր արևոտ է։ ዛሬ ዝናብ አለ። ᏣᎳᎩ ᠮᠣᠩᠭᠣᠯ\u180eᠠ",
]

TECHNICAL = [
    'def area(r: float) -> float:\n    """In m²."""\n\n\treturn 3.14159 * r**2  # roughly\n',
    "for (int i = 0; i < n; ++i) {\r\n    sum += a[i] >> 2;\r\n}\r\n\r\n",
    '{"path": "C:\\\\temp\\\\a.txt", "ids": [1, 22, 333, 4444, 55555], "ok": true}',
    "See https://example.org/a%20b?x=1&y=2#top or write to first.last@example.org.",
    "| size | time |\n|---:|---:|\n| 1,024 | 0.5 ms |\n\n\n## Next\n- [x] **done**\n",
    "∀ε>0 ∃δ: |x−a|<δ ⇒ ∑ᵢ xᵢ² ≤ ½ · Ⅻ · ① · 𝟘𝟙𝟚 · 𝔽 ≠ ∅; $1,234,567.89 or €12",
]

CORNERS = [
    "",
    " ",
    "\n",
    "  two  spaces   three    four \t tab \n newline  \n\n  ",
    "no\u00a0break\u2003em\u3000wide\u2028line\u2029para\u0085next\u200bzero\ufeffmark\u202f!",
    " \u180e \u180e\u180ex\x1c \x1d\x1e \x1f\x0b\x0c y",
    "nul\x00byte \x01\x02\x04\x06\x13\x14\x16\x1d\x7f he\x04llo \x1b[31mred\x1b[0m",
    "🙂 👩🏽\u200d🚀 👨\u200d👩\u200d👧 🇯🇵🇧🇷 1\ufe0f\u20e3 ❤\ufe0f 🫨🩷",
    "e\u0301 a\u0323\u0302 a\u0302\u0323 \u212b \u2126 ﬁﬂ ǅ \u0344 \u0958 \u0301\u0301",
    "\u1112\u1161\u11ab\u1100\u1173\u11af 가\u11a7 가\u11a8 \u09c7\u09be \U00011935\U00011930",
    "new letters a\U00031350b\U0002ebf0 \U00011f04\U00011f50 \U00010d50\ua7cb \U00011de01",
    "\ufffd \ue000 \uffff \U00040000 \U000e0041 \U000f0000 \U0010ffff",
    "<|endoftext|> <|im_start|>user\nHi<|im_end|>\n<|im_start <|eot_id|><|begin_of_text|><think>",
    "Ġ Ċ Ġthe ĀāĂ ÿ",
    "a" * 300 + " " * 70 + "=" * 100 + "9" * 40 + "\n" * 20 + "ha" * 50,
]

CORPUS = PROSE + TECHNICAL + CORNERS


def random_strings(count: int, seed: int, fragments: tuple[str, ...] = ()) -> list[str]:
    """Mixtures of corpus slices, white space, any code points and the given fragments."""
    rng = random.Random(seed)
    everything = "".join(CORPUS)

    def corpus_slice() -> str:
        start = rng.randrange(len(everything))
        return everything[start : start + rng.randint(1, 12)]

    def code_point() -> str:
        value = rng.randrange(rng.choice([0x80, 0x400, 0x3400, 0x20000, 0x110000]))
        return "?" if 0xD800 <= value < 0xE000 else chr(value)

    def fragment() -> str:
        return rng.choice(fragments or ("'s", "'LL", "123", "..."))

    def space() -> str:
        return "".join(rng.choices("    \n\r\t\u00a0", k=rng.randint(1, 3)))

    makers = [corpus_slice, code_point, fragment, space]
    return [
        "".join(make() for make in rng.choices(makers, k=rng.randint(1, 12))) for _ in range(count)
    ]
