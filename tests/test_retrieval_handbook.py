from robust_rag.data import handbook


def test_the_halves_share_no_page_and_each_has_every_kind_of_question():
    questions = handbook.load_questions()
    validation = [q for q in questions if q.split == "validation"]
    test = [q for q in questions if q.split == "test"]

    assert {q.page for q in validation}.isdisjoint(q.page for q in test)
    assert {q.kind for q in validation} == {q.kind for q in test}
    for question in questions:
        assert {question.page, *question.other_pages} <= handbook.pages().keys()
        assert bool(question.answer) == bool(question.keywords) == (question.kind != "unanswerable")
        assert bool(question.previous) == (question.kind == "follow-up")


def test_a_page_is_fetched_from_its_own_upstream_folder():
    page = handbook.pages()["tools/slack/records.md"]
    assert page.url.endswith("/pages/tools/slack/records.md")
    assert page.path == "tts_handbook/2025/tools/slack/records.md"


def test_a_passage_answers_if_it_has_a_whole_keyword_and_the_right_page():
    [question] = [q for q in handbook.load_questions() if q.question == "1811"]
    assert question.is_answered_by("Code **#1811**.", "handbook/tools/tock.md")
    assert not question.is_answered_by("Code 18110.", "handbook/tools/tock.md")
    assert not question.is_answered_by("Code 1811.", "handbook/tools/zoom.md")
