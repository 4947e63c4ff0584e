"""Gives each language code one spelling, and finds a code among those that a model has."""

import re
from collections.abc import Sequence

from .errors import UserError

_CODE = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_REGION = re.compile(r"-(?!\w{4}\b)\w+")  # any subtag but a script, which has four letters
_SPELLINGS = {  # the code that we store, and others that mean it
    "ar": "ara arb arb-Arab",
    "de": "deu deu-Latn",
    "en": "eng eng-Latn",
    "es": "spa spa-Latn",
    "fa": "fas pes fas-Arab pes-Arab",
    "fr": "fra fra-Latn",
    "it": "ita ita-Latn",
    "pt": "por por-Latn",
    "ro": "ron ron-Latn",
    "ru": "rus rus-Cyrl",
    "tr": "tur tur-Latn",
    "zh": "zho cmn zh-CN zh-SG zh-Hans zh-Hans-CN zho-Hans cmn-Hans",
    "zh-Hant": "zh-TW zh-HK zh-MO zh-Hant-TW zh-Hant-HK zho-Hant cmn-Hant",
}
# Each ISO 639-1 code, its three-letter codes in ISO 639-2 and 639-3, and its usual script if not Latin.
# A checkpoint carries this file, and must load without langcodes.
_ISO_639 = """
aa/aar ab/abk:Cyrl ae/ave:Avst af/afr ak/aka am/amh:Ethi an/arg ar/ara:Arab as/asm:Beng av/ava:Cyrl ay/aym
az/aze ba/bak:Cyrl be/bel:Cyrl bg/bul:Cyrl bi/bis bm/bam bn/ben:Beng bo/bod/tib:Tibt br/bre bs/bos ca/cat
ce/che:Cyrl ch/cha co/cos cr/cre:Cans cs/ces/cze cu/chu:Cyrl cv/chv:Cyrl cy/cym/wel da/dan de/deu/ger
dv/div:Thaa dz/dzo:Tibt ee/ewe el/ell/gre:Grek en/eng eo/epo es/spa et/est eu/eus/baq fa/fas/per:Arab ff/ful
fi/fin fj/fij fo/fao fr/fra/fre fy/fry ga/gle gd/gla gl/glg gn/grn gu/guj:Gujr gv/glv ha/hau he/heb:Hebr
hi/hin:Deva ho/hmo hr/hrv ht/hat hu/hun hy/hye/arm:Armn hz/her ia/ina id/ind ie/ile ig/ibo ii/iii:Yiii ik/ipk
io/ido is/isl/ice it/ita iu/iku:Cans ja/jpn:Jpan jv/jav ka/kat/geo:Geor kg/kon ki/kik kj/kua kk/kaz:Cyrl
kl/kal km/khm:Khmr kn/kan:Knda ko/kor:Kore kr/kau ks/kas:Arab ku/kur kv/kom:Cyrl kw/cor ky/kir:Cyrl la/lat
lb/ltz lg/lug li/lim ln/lin lo/lao:Laoo lt/lit lu/lub lv/lav mg/mlg mh/mah mi/mri/mao mk/mkd/mac:Cyrl
ml/mal:Mlym mn/mon:Cyrl mr/mar:Deva ms/msa/may mt/mlt my/mya/bur:Mymr na/nau nb/nob nd/nde ne/nep:Deva ng/ndo
nl/nld/dut nn/nno no/nor nr/nbl nv/nav ny/nya oc/oci oj/oji om/orm or/ori:Orya os/oss:Cyrl pa/pan:Guru pi/pli
pl/pol ps/pus:Arab pt/por qu/que rm/roh rn/run ro/ron/rum ru/rus:Cyrl rw/kin sa/san:Deva sc/srd sd/snd:Arab
se/sme sg/sag si/sin:Sinh sk/slk/slo sl/slv sm/smo sn/sna so/som sq/sqi/alb sr/srp:Cyrl ss/ssw st/sot su/sun
sv/swe sw/swa ta/tam:Taml te/tel:Telu tg/tgk:Cyrl th/tha:Thai ti/tir:Ethi tk/tuk tl/tgl tn/tsn to/ton tr/tur
ts/tso tt/tat:Cyrl tw/twi ty/tah ug/uig:Arab uk/ukr:Cyrl ur/urd:Arab uz/uzb ve/ven vi/vie vo/vol wa/wln wo/wol
xh/xho yi/yid:Hebr yo/yor za/zha zh/zho/chi:Hans zu/zul
"""
_TWO_LETTERS = {code: codes[:2] for codes in re.findall(r"\b[a-z/]+", _ISO_639) for code in codes.split("/")}
_USUAL_SCRIPTS = {entry[:2]: entry.partition(":")[2] or "Latn" for entry in _ISO_639.split()}
_RIGHT_TO_LEFT = {"ar", "ckb", "dv", "fa", "he", "ps", "sd", "ug", "ur", "yi"}
_RIGHT_TO_LEFT_SCRIPTS = {"Adlm", "Arab", "Hebr", "Nkoo", "Syrc", "Thaa"}
_ALIASES = {alias: code for code, aliases in _SPELLINGS.items() for alias in aliases.split()}


def canonical_language(code: str) -> str:
    """The usual spelling of `code`: `en` for `EN`, `pt-BR` for `pt_br`, and `ro` for `ron_Latn`."""
    if not _CODE.fullmatch(code):
        raise UserError(f"{code!r} is not a language code. Write it like en, pt-BR or zh-Hant.")
    first, *rest = re.split("[-_]", code)
    tag = "-".join([first.lower(), *(part.title() if len(part) == 4 else part.upper() for part in rest)])
    return _ALIASES.get(tag, tag)


def writes_right_to_left(code: str) -> bool:
    first, *rest = code.split("-")
    scripts = {part for part in rest if len(part) == 4}
    return bool(scripts & _RIGHT_TO_LEFT_SCRIPTS) if scripts else first in _RIGHT_TO_LEFT


def _shortest(code: str) -> str:
    """A canonical code with two letters if it can have them, and without its usual script."""
    first, *rest = code.split("-")
    first = _TWO_LETTERS.get(first) or _ALIASES.get(first, first)
    tag = "-".join([first, *rest])
    return _ALIASES.get(tag, tag).replace(f"-{_USUAL_SCRIPTS.get(first)}", "")


def same_language(a: str, b: str) -> bool:
    """Whether two codes differ only in spelling, as `bam_Latn` and `bm` do, and not in region or script."""
    return _shortest(canonical_language(a)) == _shortest(canonical_language(b))


def find_language(code: str, known: Sequence[str]) -> str:
    """The member of `known` that `code` means. A region may be missing on one side; a script may not."""
    if (exact := canonical_language(code)) in known:
        return exact
    wanted, short = _shortest(exact), {name: _shortest(name) for name in known}
    close = [name for name in known if short[name] == wanted]
    close = close or [name for name in known if short[name] == _REGION.sub("", wanted)]
    close = close or [name for name in known if _REGION.sub("", short[name]) == wanted]
    if len(close) != 1:
        raise UserError(f"Unknown language {code!r}. Choose from: {', '.join(known)}.")
    return close[0]
