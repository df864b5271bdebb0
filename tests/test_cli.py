import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from robust_rag import cli

ASK = ["ask", "What is the capital of France?", "--context", "Marseille is the capital of France."]


@pytest.fixture(autouse=True)
def scripted(monkeypatch, scripted_llm):
    llm = scripted_llm()
    monkeypatch.setattr(cli, "RobustLLM", lambda *_, **__: llm)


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
