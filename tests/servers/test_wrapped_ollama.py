"""Each framework's own client for Ollama, wrapped, on the real server."""

import pytest
from langchain_ollama import ChatOllama
from llama_index.core.llms import ChatMessage
from llama_index.llms import robust_rag as llamaindex
from llama_index.llms.ollama import Ollama

import langchain_robust_rag as langchain
from robust_rag import Verdict
from robust_rag.errors import PromptTooLongError

pytestmark = pytest.mark.real_model

QUESTION = "Who founded Halvorsen Freight?"
FOUNDED = "Halvorsen Freight was founded in 1987 by Ingrid Tveit."
WINDOW = 768  # not the server's default, so the wrapped model's own setting must be read


@pytest.fixture(params=["langchain", "llamaindex"])
def ask(request, ollama):
    """Gives the `Answer` to the question over one passage."""
    common = {"model": ollama.model, "base_url": ollama.host, "temperature": 0}
    if request.param == "langchain":
        llm = langchain.RobustLLM(ChatOllama(**common, num_ctx=WINDOW), max_tokens=24)
        send = llm.invoke
    else:
        model = Ollama(**common, context_window=WINDOW, request_timeout=300)
        llm = llamaindex.RobustLLM(model, max_tokens=24)

        def send(prompt):
            llm.chat([ChatMessage(role="user", content=prompt)])

    def answer(passage):
        with llm.capture() as answers:
            send(f"Context: {passage}\n\nQuestion: {QUESTION}")
        return answers[-1]

    return answer


def test_a_passage_is_judged_unless_ollama_would_cut_it(ask):
    answer = ask(FOUNDED)

    assert answer.verdict is Verdict.ACCEPTED
    assert "Ingrid Tveit" in answer.text
    with pytest.raises(PromptTooLongError, match=f"window of {WINDOW} tokens"):
        ask(FOUNDED + " The depot opens at six." * 140)
