import re
import socket
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from retrieval_fakes import CONTACT, FRANCE, QUESTION, Words, serve_wiki

from robust_rag.errors import InputError, WikipediaError
from robust_rag.retrieval.wikipedia import Wikipedia, search_words

MAXLAG = 200, {"Retry-After": "5"}, {"error": {"code": "maxlag", "info": "Waiting for a database"}}


@pytest.fixture
def server():
    with serve_wiki() as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    monkeypatch.delenv("ROBUST_RAG_CONTACT", raising=False)
    return seconds


def client(server, contact=CONTACT, **options):
    return Wikipedia(contact, **{"wiki": server.url, "embedder": Words(), **options})


def test_articles_are_ranked_as_plain_passages_without_disambiguation_pages(server):
    best, other = client(server).search(QUESTION)
    assert (best.title, best.text) == ("France", FRANCE)
    assert best.source == "https://wiki.example/wiki/France"
    assert other.text == "The bee is an insect." and best.score > other.score
    assert len(server.requests) == 2


def test_full_text_reaches_past_the_introduction(server):
    [hit] = client(server, full_text=True).search("Why is it that bees waggle?", 1)
    assert (hit.heading_path, hit.text) == ("Bee > Dance", "Bees waggle to point at flowers.")


def test_no_match_gives_no_hits(server):
    assert client(server).search("gobbledygook") == []


@pytest.mark.parametrize("intros_per_reply", [20, 7])
def test_every_extract_of_many_arrives_with_its_address(server, intros_per_reply):
    server.articles = {f"Town{n}": f"Town {n} is small." for n in range(60)}
    server.intros_per_reply = intros_per_reply
    hits = client(server).search("town", 45)
    assert {h.source for h in hits} == {f"https://wiki.example/wiki/Town{n}" for n in range(45)}


def test_further_results_make_up_for_pages_without_text(server):
    server.articles = {"Deleted": FRANCE, "Paris": "The Paris may refer to:", "France": FRANCE}
    assert [hit.title for hit in client(server, articles=1).search(QUESTION, 1)] == ["France"]
    assert any("sroffset" in request for request in server.requests)


def test_replies_are_cached_privately_until_they_expire(server, tmp_path, monkeypatch):
    cache = tmp_path / "replies.sqlite"
    assert client(server, cache=cache).search(QUESTION) == client(server, cache=cache).search(
        QUESTION
    )
    assert len(server.requests) == 2 and cache.stat().st_mode & 0o077 == 0
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    client(server, cache=cache).search(QUESTION)
    assert len(server.requests) == 4


def test_wikis_do_not_share_cached_replies(server):
    client(server).search(QUESTION)
    with serve_wiki() as other:
        other.articles = {}
        assert client(other).search(QUESTION) == []


def test_the_cache_can_be_turned_off_and_a_damaged_one_is_named(server, tmp_path):
    (cache := tmp_path / "replies.sqlite").write_text("not a database, but long enough to be one")
    assert client(server, cache=cache, cache_days=0).search(QUESTION)[0].text == FRANCE
    with pytest.raises(WikipediaError, match=r"replies\.sqlite.*Delete it"):
        client(server, cache=cache).search(QUESTION)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([MAXLAG, MAXLAG], [5, 5]),
        ([(429, {"Retry-After": "7"}, "Slow down")], [7]),
        ([(429, {}, ""), (503, {"Retry-After": "soon"}, ""), (502, {}, "")], [1, 2, 4]),
    ],
)
def test_a_busy_server_is_waited_for(server, waits, script, expected):
    server.script = list(script)
    assert client(server).search(QUESTION)[0].text == FRANCE
    assert waits == expected


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([MAXLAG] * 4, r"maxlag \(tries: 4\)"),
        ([(200, {}, {"error": {"code": "cirrussearch-backend-error"}})] * 4, r"\(tries: 4\)"),
        ([(429, {"Retry-After": "3600"}, "")], "wait of 3600 seconds"),
        ([(403, {}, "<html>Set a user-agent</html>")], "403.*contact"),
        ([(404, {}, "")], "HTTP 404"),
        ([(301, {"Location": "/new/api.php?a=b"}, "")], r"moved to /new/api\.php\.$"),
        ([(200, {}, "<html>Sign in</html>")], "MediaWiki"),
        ([(200, {}, {"query": {"search": 3}})], "MediaWiki"),
        ([(200, {}, {"error": {"code": "bad", "info": "No\n\x1b[2J"}})], r"bad: No\\n\\x1b"),
        ([(200, {}, {"query": {}, "continue": {"n": n}}) for n in range(25)], "did not finish"),
    ],
)
def test_a_failure_is_named_and_costs_no_needless_request(server, script, cause):
    server.script = list(script)
    with pytest.raises(WikipediaError, match=cause):
        client(server, cache_days=0).search(QUESTION)
    assert len(server.requests) == len(script)


def test_a_failure_is_not_cached(server):
    server.script = [MAXLAG]
    with pytest.raises(WikipediaError):
        client(server, retries=0).search(QUESTION)
    assert client(server).search(QUESTION)[0].text == FRANCE


def test_a_wiki_without_extracts_is_named(server):
    queries = [{"search": [{"title": "A"}]}, {"pages": {"1": {"title": "A"}}}]
    server.script = [(200, {}, {"query": query}) for query in queries]
    with pytest.raises(WikipediaError, match="TextExtracts"):
        client(server).search(QUESTION)


def test_silence_times_out_and_is_tried_again(server):
    server.script = [None, None]
    with pytest.raises(WikipediaError, match=r"within 0\.05 s \(tries: 2\)"):
        client(server, timeout=0.05, retries=1).search(QUESTION)


def test_a_refused_connection_is_named(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(WikipediaError, match="cannot be reached"):
            client(server, wiki=f"http://127.0.0.1:{closed.getsockname()[1]}/").search(QUESTION)


def test_headers_carry_the_operators_contact_and_no_login(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password made-up")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("ROBUST_RAG_CONTACT", "zoë@example.org\r\nX-More: 1")
    client(server, contact=None).search(QUESTION)
    headers = server.requests[0]["headers"]
    assert re.fullmatch(r"robust-rag/\S+ \(zo%C3%AB@example\.org.*\)", headers["User-Agent"])
    assert "X-More" not in headers and "Authorization" not in headers


@pytest.mark.parametrize(
    "options",
    [
        {"contact": None},
        {"wiki": "en.wikipedia.org"},
        {"wiki": "http://me:pw@127.0.0.1/"},
        {"timeout": 0},
        {"retries": -1},
        {"cache_days": -1},
        {"articles": 51},
    ],
)
def test_bad_settings_are_refused(server, options):
    with pytest.raises(InputError):
        client(server, **options)


def test_a_language_code_names_its_wikipedia():
    assert Wikipedia(CONTACT, wiki="zh-min-nan").url == "https://zh-min-nan.wikipedia.org/w/api.php"


@pytest.mark.parametrize(("question", "k"), [("why " * 80, 1), ("???", 1), ("", 1), ("a", 51)])
def test_a_search_past_the_limits_sends_nothing(server, question, k):
    with pytest.raises(InputError):
        client(server).search(question, k)
    assert not server.requests


def test_a_question_is_searched_for_as_words(server):
    client(server).search('Is "C++" NOT -40 for Jean-Luc\'s insource:/x*/&list=y?')
    assert server.requests[0]["srsearch"] == "Is C++ not 40 for Jean-Luc's insource x list=y"


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*'a -!+:"*?~\\|(', "OR", "NOT"]), max_size=12))
def test_no_operator_reaches_the_search_engine(pieces):
    for word in search_words("x " + "".join(pieces)).split():
        assert word[0] not in "-!+" and word not in ("OR", "NOT")
        assert not set(word) & set(':"*?~\\|(')
