import base64
import hashlib
import subprocess
import sys

import pytest
from lxml import html

from robust_rag import Answer, Checker, Passage, Verdict
from robust_rag.reports.page import VERDICTS, report_html

QUESTION, FRANCE = "What is the capital of France?", "Paris is the capital of France."
MARKUP = '</p></title><img src=x onerror="alert(1)"><script>alert(1)</script>{{ 7 * 7 }}'


def check(reply, question=QUESTION, source="atlas.md"):
    return Checker().check(question, [Passage(f"Bees dance. {FRANCE}", source)], reply)


def report(*answers, title="log.jsonl", row_id=None):
    rows = [answer.to_dict() | {"place": "line 1", "id": row_id} for answer in answers]
    return html.fromstring(report_html(title, rows))


def texts(page, selector):
    return [element.text_content() for element in page.cssselect(selector)]


def test_a_claim_stands_beside_its_status_in_words_and_its_evidence():
    page = html.fromstring(check("It is Lyon.")._repr_html_())
    [row] = page.cssselect(".rr-row")
    assert texts(row, "mark") == ["It is Lyon."]
    assert texts(row, ".rr-status") == ["Contradicted"]
    assert texts(row, "q") == [FRANCE]
    assert texts(row, "bdi") == ["atlas.md"]


@pytest.mark.parametrize(
    "reply",
    ["Hello there.", "Hello!\n\n# Facts\n1. It is Paris. [1]\n2. **Bees** dance. Hello.\n\nHello."],
)
def test_the_whole_reply_is_shown_in_order(reply):
    shown = texts(html.fromstring(check(reply)._repr_html_()), ".rr-row > .rr-text")
    assert "".join("".join(shown).split()) == "".join(reply.split())


def test_a_notebook_and_the_report_show_the_same_rows():
    answer = check("It is Paris. It was invented by bees.")
    rows = texts(html.fromstring(answer._repr_html_()), ".rr-row")
    assert len(rows) == 2 and rows == texts(report(answer), ".rr-row")


def test_the_worst_replies_come_first_under_their_totals():
    replies = ["It is Paris.", "It is Paris. It was invented by bees.", "It is Lyon."]
    page = report(*map(check, replies))
    assert [texts(card, "mark")[-1] for card in page.cssselect("article")] == [
        "It is Lyon.",
        "It was invented by bees.",
        "It is Paris.",
    ]
    assert texts(page, "label") == ["All replies 3", "Unsupported 2 66.7%", "Accepted 1 33.3%"]


def test_every_verdict_has_a_filter():
    page = report(*(Answer(text="", verdict=verdict, reason="") for verdict in Verdict))
    assert page.xpath("//input/@id") == ["all", *VERDICTS]
    assert len(page.cssselect("article")) == len(Verdict)


def test_users_text_stays_text():
    answer = check(f"It is Paris. {MARKUP}", f"{QUESTION} {MARKUP}", MARKUP)
    pages = report(answer, title=MARKUP, row_id=MARKUP), html.fromstring(answer._repr_html_())
    for page in pages:
        assert not page.cssselect("img, script")
        assert MARKUP in texts(page, "h2")[0] and MARKUP in texts(page, "bdi")


def test_the_policy_allows_the_reports_own_styles_and_nothing_else():
    page = report(check("It is Paris."))
    [policy] = page.xpath("//meta[@http-equiv='Content-Security-Policy']/@content")
    [style] = texts(page, "style")
    own = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{own}';")
    assert not page.xpath("//@src | //@href | //@style")


def test_the_templates_load_only_when_an_answer_is_shown():
    code = "import sys, robust_rag.cli; sys.exit('robust_rag.reports.page' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
