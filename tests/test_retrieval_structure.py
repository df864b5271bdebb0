"""Headings and tables, in every format that has them."""

import io
import textwrap
from datetime import date

import docx
import openpyxl
import pptx
import pytest
from openpyxl.styles import Font, PatternFill
from openpyxl.worksheet.table import Table
from retrieval_fakes import pdf, read

from robust_rag.retrieval.tables import table_text

ALDER = " ".join(f"The first one passed trial {n} without any trouble." for n in range(30))
BIRCH = "Its warranty lasts for five years from the day of delivery, in all of our shops."
NAMES = ["Part", "Price", "Discount", "Stock"]
ROWS = [[f"KT-{n}", f"{n}0", "" if n % 2 else f"{n}%", f"{n}5"] for n in range(1, 61)]


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def word_sections(bold=False):
    document = docx.Document()
    for heading, text in (("Alder", ALDER), ("Birch", BIRCH)):
        if bold:
            document.add_paragraph().add_run(heading).bold = True
        else:
            document.add_heading(heading, 2)
        document.add_paragraph(text)
    return saved(document)


def slides(*contents):
    deck = pptx.Presentation()
    for title, text in contents:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, text
    return deck


def lines(text, x=72, top=740, width=90):
    return [(x, top - 14 * n, line) for n, line in enumerate(textwrap.wrap(text, width))]


def pdf_sections():
    first = [(72, 700, "Alder", 18), *lines(ALDER, top=670), (72, 380, "Birch", 18)]
    return pdf(first, lines(BIRCH))  # the heading ends one page, and its text starts the next


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", f"## Alder\n{ALDER}\n## Birch\n{BIRCH}"),
        ("a.md", f"**Alder**\n\n{ALDER}\n\n**Birch**\n\n{BIRCH}"),
        ("a.rst", f"Alder\n=====\n\n{ALDER}\n\nBirch\n=====\n{BIRCH}"),
        ("a.txt", f"Alder\n\n{ALDER}\n\nBirch\n\n{BIRCH}"),
        ("a.html", f"<h2>Alder</h2><p>{ALDER}<h2><a>Birch</a><a>¶</a></h2><p>{BIRCH}"),
        ("a.html", f"<table><tr><td><h2>Alder</h2>{ALDER}<td><p><b>Birch</b></p>{BIRCH}</table>"),
        ("a.jsonl", f'{{"text": "## Alder\\n{ALDER}\\n\\n## Birch\\n{BIRCH}"}}'),
        ("a.docx", word_sections()),
        ("a.docx", word_sections(bold=True)),
        ("a.pptx", saved(slides(("Alder", ALDER), ("Birch", BIRCH)))),
        ("a.pdf", pdf_sections()),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_a_passage_lies_in_one_section_and_names_it(name, content):
    *alder, birch = read(name, content)
    assert len(alder) > 1 and {passage.headings for passage in alder} == {("Alder",)}
    assert not any("Birch" in passage.embedded for passage in alder)
    assert birch.headings[-1] == "Birch" and birch.text.endswith(BIRCH)


def test_a_heading_path_holds_the_open_headings_and_no_heading_is_lost():
    markdown = "# Shop\n## Kettles\n### Care\nDescale.\n```\n# code\n```\n## Closed\n## Tea\nGreen."
    assert [(p.headings, p.text) for p in read("a.md", markdown)] == [
        (("Shop", "Kettles", "Care"), "Descale.\n```\n# code\n```"),
        (("Shop", "Closed"), "Closed"),
        (("Shop", "Tea"), "Green."),
    ]


def test_wrapped_markdown_is_cut_between_sentences():
    assert all(p.text.endswith("trouble.") for p in read("a.md", textwrap.fill(ALDER, 72)))


def delimited(delimiter):
    return "\n".join(delimiter.join(row) for row in [NAMES, *ROWS])


def html_table(header):
    rows = [f"<{header}>".join(["<tr>", *NAMES]), *("<td>".join(["<tr>", *row]) for row in ROWS)]
    return f"<table>{''.join(rows)}</table>"


def filled(table, rows=(NAMES, *ROWS)):
    for row, values in zip(table.rows, rows, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value


def word_table():
    document = docx.Document()
    filled(document.add_table(len(ROWS) + 1, len(NAMES)))
    return saved(document)


def slide_table():
    deck = slides(("Prices", ""))
    filled(deck.slides[0].shapes.add_table(len(ROWS) + 1, len(NAMES), 0, 0, 9000, 9000).table)
    return saved(deck)


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def table_page(rows):
    cells = ((x, y, text) for y, row in enumerate(rows) for x, text in enumerate(row) if text)
    return [(72 + 110 * x, 700 - 18 * y, text) for x, y, text in cells]


def pdf_table():
    return pdf(table_page([NAMES, *ROWS[:30]]), table_page(ROWS[30:]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", delimited(" | ").replace("\n", "\n-|-|-|-\n", 1)),
        ("a.md", html_table("th")),
        ("a.html", html_table("th")),
        ("a.html", html_table("td")),
        ("a.html", html_table("th").replace("<td>", "<td><font>")),
        ("a.html", html_table("th").replace("<td>", "</td><td><b>")),
        ("a.csv", delimited(",")),
        ("a.csv", "sep=;\r\nPrices, in euros;;;\r\n\r\n" + delimited(";")),
        ("a.tsv", delimited("\t")),
        ("a.docx", word_table()),
        ("a.pptx", slide_table()),
        ("a.xlsx", saved(workbook([["Prices"], [], NAMES, *ROWS[:9], [], *ROWS[9:]]))),
        ("a.pdf", pdf_table()),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_every_row_keeps_its_column_names_and_empty_cells_shift_nothing(name, content):
    passages = read(name, content)
    found = {line for passage in passages for line in passage.text.splitlines() if "KT-" in line}
    assert len(passages) > 2 and len(found) == len(ROWS)
    assert "Part: KT-59 | Price: 590 | Stock: 595" in found
    assert "Part: KT-60 | Price: 600 | Discount: 60% | Stock: 605" in found


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ([["Name", "Ada"], ["Office", "Leeds"]], "Name | Ada\nOffice | Leeds"),
        ([["KT-1", "red", "10"], ["KT-2", "", "20"]], "KT-1 | red | 10\nKT-2 |  | 20"),
        (
            [["Item", "Cost", ""], ["Part", "Net", "Tax"], ["A", "5", "1"]],
            "Item Part: A | Cost Net: 5 | Tax: 1",
        ),
        (
            [["Name", "Room", ""], ["Ann", "B", "x"], ["Bob", "C", ""]],
            "Name: Ann | Room: B | x\nName: Bob | Room: C",
        ),
        ([["", "2024", "2025"], ["North", "5", "7"]], "North | 2024: 5 | 2025: 7"),
        (
            [["Shop", "Q1", "Q1"], ["Shop", "Jan", "Feb"], ["North", "5", "7"]],
            "Shop: North | Q1 Jan: 5 | Q1 Feb: 7",
        ),
    ],
)
def test_only_column_names_are_taken_for_column_names(rows, text):
    assert table_text(rows) == text


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.csv", ",Colour\nKettle,red\nPot,blue", "| Colour\nKettle | red\nPot | blue"),
        ("a.csv", "Shop,2025-01,2025-02\nNorth,5,7", "Shop: North | 2025-01: 5 | 2025-02: 7"),
        (
            "a.csv",
            "Name,Phone,Phone\nAnn,none,desk\nBob,12,34",
            "Name: Ann | Phone: none | Phone: desk\nName: Bob | Phone: 12 | Phone: 34",
        ),
        ("a.csv", "Tag,Tag\nred,big\nblue,small", "Tag: red | Tag: big\nTag: blue | Tag: small"),
        ("a.csv", "Part,Price,Mass\n-,$,(kg)\nA,5,7", "Part: A | Price $: 5 | Mass (kg): 7"),
        ("a.csv", "Unit,Sign\nkg,%\nbox,x", "Unit: kg | Sign: %\nUnit: box | Sign: x"),
        ("a.csv", ",Q1,Q1\n,Jan,Feb\nNorth,5,7", "North | Q1 Jan: 5 | Q1 Feb: 7"),
        (
            "a.html",
            "<table><tr><td>Area<td colspan=2>Q1<tr><td>Shop<td>Jan<td>Feb<tr><td>York<td>5<td>7",
            "Area Shop: York | Q1 Jan: 5 | Q1 Feb: 7",
        ),
        ("a.csv", "Mon,Tue,Wed\nopen,open,open", "Mon: open | Tue: open | Wed: open"),
        ("a.md", "Mon|Tue|Wed\n-|-|-\nopen|open|open", "Mon: open | Tue: open | Wed: open"),
        (
            "a.html",
            "<table><tr><th>Mon<th>Tue<th>Wed<tr><td>open<td>open<td>open",
            "Mon: open | Tue: open | Wed: open",
        ),
        ("a.csv", "Name\nSmith, Ann\nLee, Bob", "Name\nSmith, Ann\nLee, Bob"),
        (
            "a.tsv",
            'Part\tNote\nA\t"Big\nB\t5" pipe',
            'Part: A | Note: "Big\nPart: B | Note: 5" pipe',
        ),
        ("a.tsv", 'Part\tNote\nA\t"Big\n5"" pipe"', 'Part: A | Note: Big 5" pipe'),
        (
            "a.md",
            "| | | Colour |\n|-|-|-|\n|Kettle|steel|red|\n|Pot|iron|blue|",
            "Kettle | steel | Colour: red\nPot | iron | Colour: blue",
        ),
        ("a.md", "- | Part | Price |\n  |-|-|\n  | A | 5 |", "Part: A | Price: 5"),
        (
            "a.html",
            "<table><tr><th>Part<th>Price<th>Stock<tr><th colspan=3>Kettles<tr><td>A<td>5<td>6"
            "<tr><th colspan=3>Pots<tr><td>B<td>7<td>8",
            "Kettles\nPart: A | Price: 5 | Stock: 6\nPots\nPart: B | Price: 7 | Stock: 8",
        ),
        (
            "a.html",
            "<table><tr><th>Name<td>Ada<th>Office<td>Leeds<tr><th>Phone:<td>12<th>Boss<td>Bob",
            "Name: Ada | Office: Leeds\nPhone: 12 | Boss: Bob",
        ),
    ],
)
def test_no_cell_is_put_under_a_wrong_name(name, content, text):
    assert [passage.text for passage in read(name, content)] == [text]


@pytest.mark.parametrize("above", [[], [["Di", "IT", "A1", "away"], ["Ed", "HR", "", ""]]])
def test_an_empty_row_in_a_sheet_does_not_make_the_next_row_a_header(above):
    rows = [["Name", "Team", "Room", "Note"], *above, [], ["Ann", "IT", "B2"], ["Bob", "HR", "C3"]]
    [passage] = read("a.xlsx", saved(workbook(rows)))
    assert "Name: Ann | Team: IT | Room: B2\nName: Bob | Team: HR | Room: C3" in passage.text


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ([["Shop", "Boss", "Staff"], ["North", "Cy", 5]], "Shop: North | Boss: Cy | Staff: 5"),
        ([["Shop", "Boss"], ["North", "Cy"]], "Shop | Boss\nNorth | Cy"),
    ],
)
def test_a_second_table_on_a_sheet_is_known_by_its_numbers_or_its_width(rows, text):
    book = workbook([["Name", "Team", "Room"], ["Ann", "IT", "B2"], [], *rows])
    assert read("a.xlsx", saved(book))[0].text.endswith(f"Room: B2\n\n{text}")


def test_a_merged_row_of_a_sheet_is_a_note_and_a_row_of_equal_cells_is_data():
    book = workbook([["Mon", "Tue", "Wed"], ["Summer"], ["open", "open", "open"]])
    book.active.merge_cells("A2:C2")
    assert read("a.xlsx", saved(book))[0].text == "Summer\nMon: open | Tue: open | Wed: open"


STAFF = [["Name", "Team", "City"], ["Ann", "IT", "York"], []]
SHOPS = [["Shop", "Boss", "Goods"], ["North", "Cy", "Tea"]]


def mark_header(sheet, number, way):
    if way == "table":
        sheet.add_table(Table(displayName=f"T{number}", ref=f"A{number}:C{number + 1}"))
    for cell in sheet[number]:
        if way == "bold":
            cell.font = Font(bold=True)
        if way == "fill":
            cell.fill = PatternFill("solid", fgColor="DDDDDD")


@pytest.mark.parametrize("way", ["bold", "fill", "table"])
def test_a_sheets_formatting_tells_a_second_table_from_a_group_of_rows(way):
    book = workbook([*STAFF, ["Bob", "HR"], ["Di", "Law"], [], *SHOPS])
    mark_header(book.active, 1, way)
    mark_header(book.active, 7, way)
    assert read("a.xlsx", saved(book))[0].text == (
        "Name: Ann | Team: IT | City: York\nName: Bob | Team: HR\nName: Di | Team: Law\n\n"
        "Shop: North | Boss: Cy | Goods: Tea"
    )


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (SHOPS, "\nShop | Boss | Goods\nNorth | Cy | Tea"),
        ([["Shop", "Boss", "City"], SHOPS[1]], "\nShop: North | Boss: Cy | City: Tea"),
        ([["Bob", "", "Hull"], ["Di", "", "Ely"]], "Name: Bob | City: Hull\nName: Di | City: Ely"),
        ([["Bob", "IT"], ["Di", "HR"]], "Name: Bob | Team: IT\nName: Di | Team: HR"),
        ([["Bob", "HR"], ["Di", "HR"]], "Name: Bob | Team: HR\nName: Di | Team: HR"),
    ],
)
def test_on_a_plain_sheet_the_values_tell_or_else_no_names_are_given(rows, text):
    [passage] = read("a.xlsx", saved(workbook([*STAFF, *rows])))
    assert passage.text == f"Name: Ann | Team: IT | City: York\n{text}"


def word_shops(look, bold=False):
    document = docx.Document()
    filled(table := document.add_table(2, 3), SHOPS)
    options = table._tbl.tblPr.find("{*}tblLook").attrib
    options.clear()
    options.update({docx.oxml.ns.qn(f"w:{name}"): value for name, value in look.items()})
    for cell in table.rows[0].cells:
        cell.paragraphs[0].runs[0].bold = bold
    return saved(document)


def slide_shops(has_header):
    deck = slides(("Shops", ""))
    filled(table := deck.slides[0].shapes.add_table(2, 3, 0, 0, 9000, 9000).table, SHOPS)
    table.first_row = has_header
    return saved(deck)


def sheet_shops(header_rows):
    book = workbook(SHOPS)
    book.active.add_table(Table(displayName="Shops", ref="A1:C2", headerRowCount=header_rows))
    return saved(book)


def html_shops(cell):
    return f"<table><tr>{cell}Shop{cell}Boss{cell}Goods<tr><td>North<td>Cy<td>Tea</table>"


@pytest.mark.parametrize(
    ("name", "with_header", "without"),
    [
        ("a.docx", word_shops({"firstRow": "1"}), word_shops({"firstRow": "0"})),
        ("a.docx", word_shops({"val": "04A0"}), word_shops({"val": "0480"})),
        ("a.docx", word_shops({"val": "0600"}, bold=True), word_shops({"val": "0600"})),
        ("a.pptx", slide_shops(True), slide_shops(False)),
        ("a.xlsx", sheet_shops(1), sheet_shops(0)),
        ("a.html", html_shops("<th>"), html_shops("<td>")),
        ("a.html", html_shops("<td><b>"), html_shops("<td>")),
        (
            "a.md",
            "Shop|Boss|Goods\n-|-|-\nNorth|Cy|Tea",
            "| | | |\n-|-|-\nShop|Boss|Goods\nNorth|Cy|Tea",
        ),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_a_table_of_words_has_a_header_only_if_its_file_says_so(name, with_header, without):
    assert read(name, with_header)[-1].text == "Shop: North | Boss: Cy | Goods: Tea"
    assert read(name, without)[-1].text == "Shop | Boss | Goods\nNorth | Cy | Tea"


@pytest.mark.parametrize(
    ("markup", "heading"),
    [
        ("## Up to 10<sup>6</sup> cycles", "Up to 10^6 cycles"),
        ('**Up to 10<SUP class="x">6</SUP>**', "Up to 10^6"),
        ("## The 2<sup>nd</sup> floor", "The 2nd floor"),
        ("## Now <del>20</del>15", "Now ~~20~~15"),
        ("## Model 5<br/>2025", "Model 5 2025"),
    ],
)
def test_tags_in_a_markdown_heading_keep_their_meaning(markup, heading):
    assert read("a.md", f"{markup}\n\nText.")[0].headings == (heading,)


@pytest.mark.parametrize(
    ("left", "right", "elsewhere", "word"),
    [
        ("self", "service", "", "self-service"),
        ("cloud", "based", "", "cloud-based"),
        ("state-of-the", "art", "", "state-of-the-art"),
        ("drop", "in", "A drop-in is free.", "drop-in"),
        ("spare", "pump", "One spare or new pump is left.", "spare-pump"),
        ("non", "profit", "It is a nonprofit.", "nonprofit"),
        ("high", "lighted", "", "highlighted"),
        ("man", "age", "A man of that age is here.", "manage"),
    ],
)
def test_a_compound_keeps_its_hyphen_at_the_end_of_a_pdf_line(left, right, elsewhere, word):
    text = [
        f"For the boiler on the second floor of the plant, go and ask for the {left}-",
        f"{right} desk at the depot. The technician will then check the whole of it.",
    ]
    page = [(72, 700 - 14 * n, line) for n, line in enumerate(text)]
    assert f"the {word} desk" in read("a.pdf", pdf(page, elsewhere or "The end."))[0].text


def test_a_pdf_table_of_words_does_not_continue_one_of_numbers():
    staff = [["Name", "Team", "City"], *([name, "Sales", "York"] for name in ("Ann", "Bob", "Cy"))]
    prices = [["Part", "Price", "Stock"], *([f"KT-{n}", "10", "5"] for n in range(3))]
    passages = read("a.pdf", pdf(table_page(prices), table_page(staff)))
    assert passages[-1].text.startswith("Name: Ann | Team: Sales | City: York")


def test_a_markdown_heading_keeps_angle_brackets_that_are_not_html():
    assert read("a.md", "## <b>List<String></b>\nText.")[0].headings == ("List<String>",)


def test_a_style_for_browsers_without_scripts_hides_nothing():
    html = "<noscript><style>.page{display:none}</style></noscript><div class=page>Hello.</div>"
    assert [passage.text for passage in read("a.html", html)] == ["Hello."]


def test_word_keeps_a_non_breaking_hyphen():
    document = docx.Document()
    run = document.add_paragraph().add_run("Order KT")
    run.element.append(docx.oxml.OxmlElement("w:noBreakHyphen"))
    run.add_text("4471.")
    assert read("a.docx", saved(document))[0].text == "Order KT-4471."


def test_a_first_row_in_doubt_is_repeated_in_each_passage():
    rows = "".join(f"<tr><td>Person {n}<td>Room {n}" for n in range(200))
    passages = read("a.html", f"<table><tr><td>Name<td>Office{rows}</table>")
    assert len(passages) > 2 and all(p.text.startswith("Name | Office\n") for p in passages)


def test_a_comma_does_not_split_a_csv_file_of_one_column():
    assert read("a.csv", "Note\nHello, you\nBye\nAgain")[0].text == "Note\nHello, you\nBye\nAgain"


def test_a_merged_html_cell_belongs_to_each_row_that_it_covers():
    html = "<table><tr><th>Shop<th>Boss<tr><td rowspan=2>North<td>Ann<tr><td>Bob</table>"
    assert read("a.html", html)[0].text == "Shop: North | Boss: Ann\nShop: North | Boss: Bob"


def test_a_workbook_has_its_number_formats_and_filtered_rows_but_no_hidden_sheet():
    first = [["Part", "Discount", "From"], ["KT-1", 0.15, date(2025, 3, 4)], ["KT-2", 0.2]]
    book = workbook([*first, [], ["Shop", "Boss", "Room"], ["North", "Ann", "B2"]])
    book.active.title = "Offers"
    book.active["B2"].number_format = "0%"
    book.active.auto_filter.ref = "A1:C3"
    book.active.row_dimensions[2].hidden = True
    book.create_sheet("Staff").append(["Nobody yet."])
    book.create_sheet("Old").append(["Hidden."])
    book["Old"].sheet_state = "hidden"
    offers, staff = read("a.xlsx", saved(book))

    assert (offers.headings, staff.text) == (("Offers",), "Nobody yet.")
    assert "Part: KT-1 | Discount: 15% | From: 2025-03-04\n" in offers.text
    assert offers.text.endswith("Shop: North | Boss: Ann | Room: B2")


def test_word_loses_hidden_text_and_keeps_exponents_apart():
    document = docx.Document()
    document.add_heading("Alder kettle", 0)
    document.add_heading("Life", 1)
    paragraph = document.add_paragraph("It boils 10", style="List Number")
    paragraph.add_run("6").font.superscript = True
    paragraph.add_run(" or not").font.hidden = True
    paragraph.add_run(" times.")
    assert (
        read("a.docx", saved(document))[-1].embedded
        == "Alder kettle > Life\n1. It boils 10^6 times."
    )


def test_each_shown_slide_stands_alone_with_its_number_and_notes():
    deck = slides(("Alder", "Two years."), ("Draft", "Hidden."), ("", "Five years."))
    deck.slides[0].notes_slide.notes_text_frame.text = "Smile."
    deck.slides[1].element.set("show", "0")
    assert [passage[1:4] for passage in read("a.pptx", saved(deck))] == [
        ("a.pptx#slide=1", "- Two years.\n\nSmile.", ("Alder",)),
        ("a.pptx#slide=3", "- Five years.", ()),
    ]


def test_a_pdf_keeps_an_identifiers_hyphen_at_a_lines_end_and_joins_a_word():
    text = [
        "For the pump on the second floor of the plant, order the spare part KT-",
        "4471 from the depot. The technician will then check the whole instal-",
        "lation and sign the report.",
    ]
    [passage] = read("a.pdf", pdf([(72, 700 - 14 * n, line) for n, line in enumerate(text)]))
    assert "part KT-4471 from" in passage.text and "whole installation and" in passage.text


def test_pdf_columns_that_are_drawn_row_by_row_are_read_one_after_the_other():
    left = f"The kettle holds two litres of water, and boils it in three minutes. {BIRCH}"
    right = f"The toaster takes four slices of bread, and browns them all evenly. {BIRCH}"
    items = [*lines(left, x=60, width=42), *lines(right, x=320, width=42)]
    [passage] = read("a.pdf", pdf(sorted(items, key=lambda item: -item[1])))
    assert passage.text == f"{left}\n\n{right}"


def test_a_filled_pdf_form_gives_its_values():
    fields = [
        "/FT /Tx /T (Employee) /V (Ada Quill)",
        "/FT /Btn /T (c1) /TU (Approved) /V /Yes /AS /Yes /AP << /N << /Yes 5 0 R >> >>",
        "/FT /Btn /T (Urgent) /V /Off /AS /Off /AP << /N << /Yes 5 0 R >> >>",
    ]
    widgets = " ".join(
        f"<< /Type /Annot /Subtype /Widget /Rect [200 {y} 400 {y + 20}] {field} >>"
        for y, field in zip((600, 500, 400), fields, strict=True)
    )
    text = "\n".join(p.text for p in read("a.pdf", pdf("Leave request.", annotations=widgets)))
    assert "Ada Quill" in text and "Approved: Yes" in text and "Urgent" not in text


def test_a_running_header_is_indexed_once():
    pages = [[(72, 770, "Acme internal"), *lines(f"Trial {n}. {BIRCH}", top=600)] for n in range(3)]
    assert " ".join(p.text for p in read("a.pdf", pdf(*pages))).count("Acme internal") == 1


def test_a_last_line_that_two_pages_share_is_not_taken_for_a_footer():
    pages = [
        [(72, 700, name, 18), (72, 660, BIRCH), (72, 600, "Not dishwasher safe")]
        for name in ("Alder", "Birch")
    ]
    assert [p.text for p in read("a.pdf", pdf(*pages))] == [f"{BIRCH}\n\nNot dishwasher safe"] * 2


def test_a_long_pdf_is_read_to_its_last_page():
    passages = read("a.pdf", pdf(*(f"This is sheet {n}." for n in range(1, 1002))))
    assert passages[-1][1:3] == ("a.pdf#page=1001", "This is sheet 1001.")
