import base64
import html.parser

import toy
from toy import assert_refused

MARKUP = '<script>alert("x")</script> & <img src=//x>'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append((self.tags[-1][1] if self.tags else {}, data))


def test_the_report_is_self_contained_and_text_stays_text(cli, tmp_path):
    def files(name, count, first=()):
        texts = {
            code: [*first, *(toy.in_script(line, code) for line in toy.lines(language, count, count))]
            for code, language in [("fa", "aa"), ("es", "bb")]
        }
        return [f"{code}={toy.write(tmp_path / f'{name}.{code}', lines)}" for code, lines in texts.items()]

    folder = tmp_path / "<b>run"
    words = [
        "--parallel",
        *files("train", 300),
        "--mono",
        *files("mono", 50),
        "--test",
        *files("test", 5, [MARKUP]),
    ]
    assert (
        cli("train", *words, "--d_model", 16, "--max_steps", 8, "--iterations", 2, "--output_dir", folder)[0]
        == 0
    )
    page = Page(folder / "report.html")
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert {(found["lang"], found["dir"]) for found, text in page.texts if text == MARKUP} == {
        ("fa", "rtl"),
        ("es", "auto"),
    }
    pictures = {found["alt"]: found["src"] for tag, found in page.tags if tag == "img"}
    assert all(source.startswith("data:image/svg+xml;base64,") for source in pictures.values())
    assert b"supervised_fa-es" in base64.b64decode(pictures["Loss per token, by objective"].partition(",")[2])
    assert {"Validation BLEU", "BT-BLEU", "Off-target"} <= set(pictures)
    assert any(found.get("class") == "problem" for found, _ in page.texts)  # Eight steps teach nothing.

    for name in ("scores.json", "translations.json", "diagnostics.json"):
        (folder / name).unlink()
    assert cli("report", folder)[0] == 0
    assert "Training has not finished" in (folder / "report.html").read_text("utf-8")
    assert_refused(cli("report", tmp_path), "not the --output_dir")
