import json
import subprocess
import sys

import pytest
from retrieval_fakes import CONTACT, FRANCE, QUESTION, Words, serve_wiki, write
from typer.testing import CliRunner

from robust_rag import cli
from robust_rag.errors import RobustRAGError
from robust_rag.retrieval import dense

ASK = ["ask", "What is the capital of France?", "--context", "Marseille is the capital of France."]


@pytest.fixture(autouse=True)
def scripted(monkeypatch, scripted_llm):
    llm = scripted_llm()
    monkeypatch.setattr(cli, "RobustLLM", lambda *_, **__: llm)
    monkeypatch.setattr(dense, "Encoder", Words)


def run(*args):
    return CliRunner().invoke(cli.app, args, catch_exceptions=False).stdout


def test_ask_prints_the_reply_and_the_verdict():
    output = CliRunner().invoke(cli.app, ASK).stdout
    assert output.startswith("It is Marseille.") and "Paris" in output
    assert "Verdict: conflict" in output


@pytest.mark.parametrize("more", [["Bees dance."], ["--context", "Bees dance."]])
def test_ask_takes_several_passages_and_prints_json(more):
    answer = json.loads(CliRunner().invoke(cli.app, [*ASK, *more, "--json"]).stdout)
    assert [passage["stance"] for passage in answer["passages"]] == ["supports", "irrelevant"]


def test_an_error_is_one_line_and_a_failing_exit():
    command = [sys.executable, "-c", "from robust_rag.cli import main; main()"]
    result = subprocess.run(
        [*command, "ask", " ", "--context", "A"], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1 and "empty" in result.stderr


def test_an_index_is_built_and_its_sources_are_cited(tmp_path, monkeypatch):
    files = {
        "docs/fr\x1b.md": f"# France\n## Cities\n{FRANCE}",
        "docs/bees.txt": "Bees dance.",
        "docs/a.pdf": "",
    }
    monkeypatch.chdir(write(tmp_path, files))
    assert run("index", "docs", "--out", "index") == (
        "Files: 2 added, 0 updated, 0 unchanged, 0 removed, 1 skipped. Passages in index: 2.\n"
    )
    assert run("ask", QUESTION, "--index", "index", "-k", "9").endswith(
        "Sources:\n"
        "  [1] France > Cities (docs/fr\\x1b.md): supports\n"
        "  [2] bees (docs/bees.txt): irrelevant\n"
    )
    [passage] = json.loads(run("ask", "Bees?", "--index", "index", "-k", "1", "--json"))["passages"]
    assert (passage["text"], passage["title"]) == ("Bees dance.", "bees") and passage["score"] > 0


def test_an_empty_index_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"a.txt": FRANCE}))
    run("index", ".", "--out", "index")
    (tmp_path / "a.txt").unlink()
    assert run("index", "--out", "index", "--remove", ".").startswith("Removed a.txt: named for")
    with pytest.raises(RobustRAGError, match="holds no passages"):
        run("ask", QUESTION, "--index", "index")


def test_wikipedia_is_cited_by_address():
    with serve_wiki() as server:
        options = ["--wikipedia", "--wiki", server.url, "--contact", CONTACT]
        output = run("ask", QUESTION, *options, "--full-text", "--no-cache")
        assert "[1] France (https://wiki.example/wiki/France): supports" in output
        with pytest.raises(RobustRAGError, match="no article"):
            run("ask", "gobbledygook", *options)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "Give one of"),
        (["--context", "A", "--index", "index"], "Give one of"),
        (["--context", "A", "-k", "2"], "go with --index"),
        (["--index", "index", "--full-text"], "go with --wikipedia"),
        (["--index", "no/such/index"], "is not an index"),
    ],
)
def test_options_that_do_not_fit_are_refused(args, cause):
    with pytest.raises(RobustRAGError, match=cause):
        run("ask", "Who", *args)


def test_the_commands_and_retrievers_import_without_torch():
    check = (
        "import sys, robust_rag.cli; assert 'faiss' not in sys.modules;"
        "from robust_rag.retrieval import build, index, wikipedia; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize(
    "words", [["--context", "A.", "B.", "Who?"], ["Who", "is", "it?", "--context", "A."]]
)
def test_a_passage_is_never_taken_for_the_question_nor_the_reverse(words):
    assert CliRunner().invoke(cli.app, ["ask", *words]).exit_code == 2


def test_ask_prints_each_claim_with_its_citation(tmp_path, monkeypatch):
    sentence = "Paris is the capital of France."
    monkeypatch.chdir(write(tmp_path, {"fr.md": f"# France\n## Cities\nBees dance. {sentence}"}))
    run("index", "fr.md", "--out", "index")
    claim, quote = "Claims:\n  supported: It is Paris.\n", f'        "{sentence}"\n'
    output = run("ask", QUESTION, "--index", "index")
    assert f"{claim}    [1] France > Cities (fr.md)\n{quote}" in output
    output = run("ask", QUESTION, "--context", "Bees dance.", sentence)
    assert output.endswith(f"{claim}    [2] --context\n{quote}")

    answer = json.loads(run("ask", QUESTION, "--index", "index", "--json"))
    [cited] = answer["claims"][0]["citations"]
    assert answer["passages"][cited["passage"]]["text"][cited["start"] : cited["end"]] == sentence
