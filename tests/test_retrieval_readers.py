import bz2
import gc
import io
import json
import tracemalloc
from datetime import date
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from retrieval_fakes import Words, pdf, read

from robust_rag.errors import DocumentError
from robust_rag.retrieval.chunks import PASSAGE_CHARS, split
from robust_rag.retrieval.readers import READERS, decoding, json_lines
from robust_rag.retrieval.sections import Document, Heading
from robust_rag.retrieval.text import clean, one_line
from robust_rag.retrieval.wikitext import article_blocks, extract_blocks

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
TEXT = "Café Müller is in Zürich.\n\nIt costs €12."


def page(title, *texts, ns=0, more=""):
    revisions = "".join(f"<revision><text>{escape(text)}</text></revision>" for text in texts)
    return f"<page><title>{title}</title><ns>{ns}</ns>{more}{revisions}</page>"


def dump(*pages):
    return (
        '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/"><siteinfo>'
        "<base>https://de.wikipedia.org/wiki/Wikipedia:Hauptseite</base><namespaces>"
        '<namespace key="14">Kategorie</namespace></namespaces></siteinfo>'
        f"{''.join(pages)}</mediawiki>"
    ).encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_read_the_same_however_they_were_saved(encoding, newline):
    files = {
        "a.txt": TEXT,
        "a.md": TEXT,
        "a.html": "<p>Café Müller is\nin Zürich.</p>\n<p>It costs €12.</p>",
        "a.jsonl": f"\n{json.dumps({'text': TEXT}, ensure_ascii=False)}\n\n",
    }
    for name, content in files.items():
        [passage] = read(name, content.replace("\n", newline).encode(encoding))
        assert passage.text == TEXT, name


def test_unseen_differences_are_evened_out():
    saved = "\x1b[32mCafe\u0301\x1b[0m\xa0Mül\xadler  is\0 in Zürich. \n\n\n\nIt costs €12.\0\0\x1a"
    assert read("a.txt", saved)[0].text == TEXT


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", TEXT.encode("cp1252"), "save it as UTF-8"),
        ("a.txt", "Plain words".encode("utf-16-le"), "save it as UTF-8"),
        ("a.html", TEXT.encode("cp1252"), "save it as UTF-8"),
        ("a.jsonl", '{"text": "é"}'.encode("cp1252"), "save it as UTF-8"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": ', "line 3 is not one JSON object"),
        ("a.jsonl", '["a"]', "line 1 is not a JSON object"),
        ("a.jsonl", '{"txt": "a"}', "line 1 has none of the fields text.*txt"),
        ("a.jsonl", '{"text": {"a": 1}}', "line 1: 'text' must be text"),
        ("a.csv", "Part,Note\nKT-1,red, large", "line 2 has 3 cells under 2 column names"),
        ("a.csv", 'Part,Note\nKT-1,"red\nKT-2,blue', "line 2 opens a double quote"),
        ("a.csv", TEXT.encode("cp1252"), "save it as UTF-8"),
        ("a.docx", "<html>Sign in</html>", "not a .docx file"),
        ("a.docx", b"\xd0\xcf\x11\xe0", "needs a password"),
        ("a.pptx", "", "not a .pptx file"),
        ("a.xlsx", "Part,Price", "not a .xlsx file"),
        ("a.pdf", "<html>Sign in</html>", "not a PDF"),
        ("a.pdf", pdf(""), "needs OCR"),
        ("a.xml", "<project/>", "not a MediaWiki dump"),
        ("a.xml", dump(page("A", "a"))[:-5], "not well-formed"),
        ("a.bz2", bz2.compress(dump(page("A", "a")))[:-9], "cut short"),
        ("a.bz2", dump(), "not a bz2 file"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(name, content, cause):
    with pytest.raises(DocumentError, match=cause):
        read(name, content)


@pytest.mark.parametrize(("module", "name"), [(decoding, "a.txt"), (json_lines, "a.jsonl")])
def test_an_oversized_document_is_refused(monkeypatch, module, name):
    monkeypatch.setattr(module, "SIZE_LIMIT", 10)
    with pytest.raises(DocumentError, match="over the limit"):
        read(name, '{"text": "too long"}')


@pytest.mark.parametrize(
    ("markdown", "title"),
    [
        ("```\n# a comment\n```\n# The *real* `one`\n", "The real one"),
        ("# Kettles\nTwo years.\n# Toasters\nFive years.", "notes"),
        ('+++\ntitle = "In TOML"\n+++\nText.', "In TOML"),
        ("Underlined\n===\n", "Underlined"),
        ('---\ndate: 2020\ntitle: "Up front"\n---\n# Later', "Up front"),
        ("---\n# a comment\ndate: 2020\n---\n## Minor", "notes"),
    ],
)
def test_markdown_titles(markdown, title):
    assert read("docs/notes.md", markdown)[0][:2] == (title, "docs/notes.md")


def test_an_image_inside_markdown_is_not_text():
    assert read("a.md", f"![Map](data:image/png;base64,{'iVBO' * 999})")[0].text == "![Map]()"


def test_html_gives_what_a_reader_sees():
    html = (
        "<title>Bees &amp; wasps</title><style>p {}</style><nav>Home</nav><script>x()</script>"
        "<p><span>B</span>ees<!-- no --> dance.</p><p hidden>No.</p>"
        "<dl><dt>Legs</dt><dd>Six</dd></dl><table><tr><td>Wings</td><td>4</td></tr></table>"
    )
    [passage] = read("a.html", html)
    assert passage == Document("Bees & wasps", "a.html", "Bees dance.\n\nLegs\nSix\nWings | 4")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><style>p {}</style><main>A<p hidden>No.</p></main>", "A"),
        ("<html><body><p>A</p></body></html><p>B</p>", "A\n\nB"),
        ("<body hidden><div hidden=until-found>A</div>", "A"),
        ("<p>A<svg></svg>\x1b 10<sup>6\x1b</sup>", "A 10^6"),
        ("<p>The 21<sup>st</sup>, in 1990<sup><a>3</a></sup>", "The 21st, in 1990^3"),
        ("<p>Pay <del>10</del><ins>8</ins>.", "Pay ~~10~~8."),
        ("<ol start=5><li>A</ol>", "5. A"),
        ("<center>A</center><center>B</center><select><option>1<option>2", "A\nB\n1\n2"),
        ("<table><tr><th><p>A</p><th><p>B</p><tr><td><td>7</table>", "B: 7\nEmpty columns: A"),
        ("<table><tr><td>A<br>B<td>C<br>D</table>", "A B | C D"),
    ],
)
def test_html_keeps_all_its_text_in_order_and_its_numbers_apart(html, text):
    assert read("a.html", html)[0].text == text


def test_one_wide_cell_does_not_widen_every_row():
    html = f"<table><tr><td>{'word ' * 500}<td>x{'<tr><td>a<td>b' * 500}</table>"
    [document] = READERS[".html"](io.BytesIO(html.encode()), "a.html")
    assert len(document.text) < len(html)


@pytest.mark.parametrize("tag", ["<font>", "<div>", "<o:p>", "<table><tr><td>"])
def test_html_under_many_unclosed_tags_is_kept_with_its_headings(tag):
    [passage] = read("a.html", tag * 3000 + "<h2>Cellar</h2>Deep.<p hidden>No.")
    assert (passage.headings, passage.text) == (("Cellar",), "Deep.")


@pytest.mark.parametrize(
    "html",
    [
        'A<p style="visibility:hidden">No <b>no</b> no</p>',
        'A<p style="color: red; DISPLAY : None !important; display: block">No</p>',
        'A<table><tr style="visibility: collapse"><td>No<td>no</table>',
        '<p style="visibility:hidden">No <b style="visibility:visible">A</b></p>',
        '<style>.x, #y {display:/**/none}</style>A<p class="w x">No</p><p id=y>No</p>',
        "<style>p.x {display:block} .x {display:none}</style><p class=x>A</p>",
        '<style>p {display:none}</style><p style="display:block">A</p>',
        "<style>p {display:none} @media (min-width: 9em) {p {display:block}}</style><p>A",
        "<style>@media print {p {display:none}} p::before, p:hover {display:none}</style><p>A",
        "<style>p:odd-one, %% {display:none}</style><p>A",
    ],
)
def test_html_that_css_hides_is_left_out(html):
    assert [passage.text for passage in read("a.html", html)] == ["A"]


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("iso-8859-1", "cp1252", "Café – €5"),
        ("shift_jis", "cp932", "東京"),
        ("gb2312", "gbk", "北京"),
    ],
)
def test_html_is_read_in_the_encoding_that_it_declares(label, encoding, text):
    assert read("a.html", f'<meta charset="{label}"><p>{text}'.encode(encoding))[0].text == text


def test_pdf_sources_name_the_page_and_blank_pages_are_reported(caplog):
    assert read("a.pdf", pdf("Bees dance.", "", "Owls hunt.")) == [
        Document("a", "a.pdf#page=1", "Bees dance."),
        Document("a", "a.pdf#page=3", "Owls hunt."),
    ]
    assert "no text on 1 of 3 pages" in caplog.text


def test_json_lines_in_the_usual_schemas():
    rows = [
        {"Title": 1984, "Text": "A novel.", "url": "https://example.org/1984"},
        {"id": 7, "contents": ["One.", "Two."]},
        {"text": None},
        {"page_content": "Bees.", "metadata": {"source": "bees.doc", "title": "Bees"}},
    ]
    assert read("a.jsonl", "\n".join(map(json.dumps, rows))) == [
        Document("1984", "https://example.org/1984", "A novel."),
        Document("", "a.jsonl:2", "One.\nTwo."),
        Document("Bees", "bees.doc", "Bees."),
    ]


def with_fields(day, priority):
    """The same fields in each place that can give them."""
    return {
        "a.md": f"---\nDate: {day}\npriority: {priority} # a remark\n---\nOne.\n## B\nTwo.",
        "a.mdx": f"---\ndate: '{day}'\npriority: {priority}\n---\nOne.",
        "a.jsonl": json.dumps({"text": "One.", "date": day, "priority": priority}),
        "b.jsonl": json.dumps({"text": "One.", "metadata": {"date": day, "priority": priority}}),
    }


@pytest.mark.parametrize(
    "day", ["2025-03-04", "2025-03-04 10:00:00 +0100", "2025/3/4", "March 4, 2025", "4-Mar-2025"]
)
def test_every_passage_carries_its_documents_date_and_priority(day):
    for name, content in with_fields(day, 2.0).items():
        assert {(p.date, p.priority) for p in read(name, content)} == {(date(2025, 3, 4), 2)}


@pytest.mark.parametrize("day", ["03/04/2025", "2025-02-30", "2025"])
def test_a_doubtful_date_or_priority_is_named_and_not_guessed(day, caplog):
    for name, content in with_fields(day, "high").items():
        caplog.clear()
        assert {(p.date, p.priority) for p in read(name, content)} == {(None, 0)}
        assert name in caplog.text and f"date '{day}'" in caplog.text and "'high'" in caplog.text


def test_other_front_matter_stays_searchable_even_if_it_is_not_valid(caplog):
    assert read("a.md", "---\nowner: Ann\nnav: {a: b}\n---\nOne.")[0].text == "owner: Ann\n\nOne."
    assert read("a.md", "---\ntitle: A: B\n---\nOne.")[0].text == "title: A: B\n\nOne."
    assert "a.md: its front matter is not valid" in caplog.text


def test_mdx_loses_its_code_but_not_the_text_inside_components():
    mdx = (
        "import Tabs from '@theme/Tabs';\n\n{/* No. */}\n<Tabs>\n    ## Linux\n    Run it.\n</Tabs>"
    )
    passages = read("a.mdx", mdx)
    assert (passages[-1].headings, passages[-1].text[:7]) == (("Linux",), "Run it.")
    assert not any("import" in p.text or "No." in p.text for p in passages)


def test_a_dump_gives_the_newest_text_of_articles_alone():
    xml = dump(
        page("Zu\u0308rich See?", "Old.", "'''Zürich''' is a [[lake]].[[Kategorie:See]]"),
        page("Zurich", "#WEITERLEITUNG [[Zürich]]", more='<redirect title="Zürich"/>'),
        page("Zuerich", "#REDIRECT [[Zürich]]"),
        page("Talk:Zürich", "Chatter.", ns=1),
        page("Bern", "Bern may be a city.\n{{Disambiguation|geo}}"),
    )
    streams = bz2.compress(xml[:200]) + bz2.compress(xml[200:])
    source = "https://de.wikipedia.org/wiki/Z%C3%BCrich_See%3F"
    assert read("a.bz2", streams) == [Document("Zürich See?", source, "Zürich is a lake.")]


def test_a_longer_dump_takes_no_more_memory():
    def peak(pages):
        file = io.BytesIO(dump(*[page("A", "word " * 200)] * pages))
        tracemalloc.start()
        try:
            assert sum(1 for _ in READERS[".xml"](file, "a.xml")) == pages
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Python keeps up to 2,000 freed tuples for reuse, until the next full collection.
    gc.disable()
    try:
        peak(2100)
        assert peak(1000) < 1.5 * peak(100)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("{{Infobox|a=b}}A [[b|c]] [[d]]s<ref>x ''y</ref><!-- z -->.", "A c ds."),
        ("[[File:A.jpg|thumb|A [[b]]]][[Bild:B.png|c]]D[[de:E]]", "D"),
        ("[[Alien: Covenant]] at [http://a.example the site]", "Alien: Covenant at the site"),
        ("A\n{|\n|b\n|}\nC&nbsp;&amp; D", "A\n\nC & D"),
        ("{{convert|5|km|mi}}, {{convert|5|to|9|km}}", "5 km, 5 to 9 km"),
        ("1{{frac|1|2}} or {{frac|2|1|4}} miles", "1 1/2 or 2 1/4 miles"),
        ("{{circa|1500}}, {{US$|5}}, {{formatnum:1200}}", "c. 1500, US$5, 1200"),
        ("3{{e|8}} or {{val|6.02|e=23|u=mol}}", "3×10^8 or 6.02×10^23 mol"),
        ("Bern.<!-- {{disambig}} -->", "Bern."),
        ("''Titanic'''s 19<sup>th</sup> '''day'''s", "Titanic's 19th days"),
        ("A\n== Sources ==\nB\n== Mouth ==\nC\n== Notes ==\nD", "A\n\nSources\nB\n\nMouth\nC"),
        ("{{cvt|6|ft|2|in|m}}, 10<sup>6</sup>", "6 ft 2 in, 10^6"),
        ("Ann ({{IPA|a}}; {{birth date|df=y|1950|3|4}}) ({{x}})", "Ann (1950-3-4)"),
        ("A\n==B==\nC\n==See also==\nD\n===E===\nF\n==G==\nH", "A\n\nB\nC\n\nG\nH"),
    ],
)
def test_wikitext_becomes_prose(markup, text):
    blocks = article_blocks(markup)
    parts = (f"\n{b.text}" if isinstance(b, Heading) else b.strip() for b in blocks)
    assert clean("\n".join(parts)) == text


def test_an_extract_loses_heading_marks_and_appendices():
    extract = "Area is \n  \n    x\n  \n here.\n\n\n== Units ==\nAcres.\n\n\n== References ==\nA."
    lead, *rest = extract_blocks(extract)
    assert (clean(lead), rest) == ("Area is x\n here.", [Heading(2, "Units"), "Acres."])


@quick
@given(
    st.lists(st.sampled_from([" ", " ", ". ", "\n", "\n\n", "。"]), min_size=1, max_size=8),
    st.integers(1, 4000),
    st.integers(80, 1000),
)
def test_every_word_is_in_a_passage_that_the_model_reads_whole(gaps, count, window):
    text = "".join(f"w{n}{gaps[n % len(gaps)]}" for n in range(count))
    passages = list(split(Document("Title", "a", text), Words(window=window)))
    words = " ".join(passage.text for passage in passages).replace("。", " ").replace(".", " ")
    assert set(words.split()) == {f"w{n}" for n in range(count)}
    assert all(len(p.embedded) <= window and len(p.text) <= PASSAGE_CHARS for p in passages)
    assert {passage[:2] for passage in passages} == {("Title", "a")}


@quick
@given(st.text(st.characters() | st.sampled_from("\x1b\x9b\r\n\u202e\ud800")))
def test_any_text_can_be_stored_and_printed(text):
    for shown in (clean(text), one_line(text)):
        assert not set(shown.encode().decode()) & set("\0\x07\x1b\x9b\r")
    assert len(one_line(text).splitlines()) <= 1
