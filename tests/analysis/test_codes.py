import re

from references import ROOT

from trtllm_lens.analysis.codes import known_codes

SOURCE = ROOT / "src" / "trtllm_lens"
CODES = known_codes()


def test_every_code_is_given_somewhere():
    text = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    assert [code for code in CODES if f'"{code}"' not in text] == []


def test_every_code_that_is_given_is_listed():
    text = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    given = set(re.findall(r'(?:\b[Ff]inding\(|\bProblem\(|\bcode=)\s*"([a-z0-9-]+)"', text))
    assert "head-size" in given and given <= set(CODES)
