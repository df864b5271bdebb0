import subprocess
import sys
from operator import itemgetter

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import create_retriever_tool, tool

from langchain_robust_rag import create_reply_checker
from langchain_robust_rag.middleware import ReplyCheckerMiddleware
from robust_rag import Checker, Passage
from robust_rag.errors import InputError

QUESTION, FRANCE = "What is the capital of France?", "Paris is the capital of France."
DOCUMENTS = [Document("Bees dance."), Document(FRANCE, metadata={"source": "atlas.md"})]
PASSAGES = [Passage("Bees dance."), Passage(FRANCE, "atlas.md")]
RETRIEVER = RunnableLambda(lambda _: DOCUMENTS)
SEARCH = create_retriever_tool(
    RETRIEVER, "search", "Search.", response_format="content_and_artifact"
)


def expected(reply):
    return Checker().check(QUESTION, PASSAGES, reply).to_dict()


def chain(reply):
    """It has the shape of `create_retrieval_chain`."""
    write = itemgetter("input") | FakeListChatModel(responses=[reply]) | StrOutputParser()
    return RunnablePassthrough.assign(context=RETRIEVER).assign(answer=write)


async def test_a_chains_output_gains_the_answer():
    checked, asked = chain("It is Lyon.") | create_reply_checker(), {"input": QUESTION}
    whole = chain("It is Lyon.").invoke(asked) | {"robust_rag": expected("It is Lyon.")}
    assert checked.invoke(asked) == await checked.ainvoke(asked) == whole


async def test_a_batch_keeps_its_order():
    replies = ["It is Paris.", AIMessage("It is Lyon.")]
    rows = [{"query": QUESTION, "source_documents": DOCUMENTS, "result": r} for r in replies]
    step = create_reply_checker()
    for outputs in (step.batch(rows), await step.abatch(rows)):
        assert [o["robust_rag"]["verdict"] for o in outputs] == ["accepted", "unsupported"]


async def test_a_stream_passes_through_and_ends_with_the_verdict():
    checked, asked = chain("It is Paris.") | create_reply_checker(), {"input": QUESTION}
    for chunks in (list(checked.stream(asked)), [c async for c in checked.astream(asked)]):
        assert [c["answer"] for c in chunks if "answer" in c] == list("It is Paris.")
        assert chunks[-1] == {"robust_rag": expected("It is Paris.")}


def test_keys_can_be_named_and_a_joined_context_is_split():
    row = {"q": QUESTION, "c": f"Bees dance.\n\n{FRANCE}", "r": "It is Paris."}
    with pytest.raises(InputError, match="set question_key"):
        create_reply_checker().invoke(row)
    step = create_reply_checker(question_key="q", context_key="c", reply_key="r")
    assert step.invoke(row)["robust_rag"]["claims"][0]["citations"][0]["passage"] == 1


def test_a_follow_up_is_read_with_the_history():
    row = {"input": "And what is it now?", "context": DOCUMENTS, "answer": "It is Lyon."}
    row["chat_history"] = [("human", QUESTION), AIMessage("It was Vichy.")]
    [claim] = create_reply_checker().invoke(row)["robust_rag"]["claims"]
    assert claim["status"] == "contradicted"


class ScriptedAgentModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **_):
        return self


@tool
def clock(query: str) -> str:
    """Tell the time."""
    return "It is noon."


def agent(reply, *called):
    calls = [{"name": name, "args": {"query": "France"}, "id": name} for name in called]
    steps = [AIMessage("", tool_calls=[call]) for call in calls]
    model = ScriptedAgentModel(responses=[*steps, AIMessage(reply, response_metadata={"own": 1})])
    return create_agent(model, [SEARCH, clock], middleware=[ReplyCheckerMiddleware([SEARCH])])


@pytest.mark.parametrize("reply", ["It is Paris.", "It is Lyon."])
async def test_an_agents_final_reply_alone_gains_the_answer(reply):
    asked = {"messages": [QUESTION]}
    states = agent(reply, "search").invoke(asked), await agent(reply, "search").ainvoke(asked)
    for state in states:
        *earlier, last = state["messages"]
        assert last.content == reply
        assert last.response_metadata == {"own": 1, "robust_rag": expected(reply)}
        assert [message.response_metadata for message in earlier] == [{}] * 3


@pytest.mark.parametrize(
    ("question", "called", "reason"),
    [
        (QUESTION, [], "no retriever tool"),
        (QUESTION, ["search", "clock"], "not in retriever_tools"),
        ([{"type": "image", "base64": "", "mime_type": "image/png"}], ["search"], "text only"),
    ],
)
async def test_a_reply_that_cannot_be_checked_says_why(question, called, reason):
    asked = {"messages": [HumanMessage(question)]}
    for state in agent("Hi.", *called).invoke(asked), await agent("Hi.", *called).ainvoke(asked):
        answer = state["messages"][-1].response_metadata["robust_rag"]
        assert answer["verdict"] == "unchecked" and reason in answer["reason"]


@pytest.mark.parametrize("tools", ["search", [], [len]])
def test_the_middleware_needs_a_list_of_tools(tools):
    with pytest.raises(InputError, match="list of tools"):
        ReplyCheckerMiddleware(tools)


def test_only_the_middleware_needs_the_langchain_package():
    code = (
        "import sys; sys.modules['langchain'] = None; from langchain_robust_rag import *;"
        "create_reply_checker(); import langchain_robust_rag.middleware"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.endswith("pip install langchain\n")
