"""What one caller sent is reused only within the scope that the caller names."""

import asyncio
import itertools
from contextvars import Context

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import PromptTemplate
from llama_index.core import PromptHelper, get_response_synthesizer
from llama_index.llms.robust_rag import RobustLLM as LlamaIndexLLM
from test_llm import CONFLICT, FALSE, FROM_MEMORY, IRRELEVANT, QUESTION, TRUE, UNKNOWN

from langchain_robust_rag import RobustLLM as LangChainLLM
from robust_rag import Notices
from robust_rag.errors import InputError
from robust_rag.notice_parser import read_notices

SECRET = "The merger with Zembla Ltd closes in May. " * 10
REFINE = (
    "The original question is as follows: {question}\n"
    "We have provided an existing answer: {existing_answer}\n"
    "We have the opportunity to refine the existing answer (only if needed) with some more context "
    "below.\n------------\n{context}\n------------\n"
    "Given the new context, refine the original answer to better answer the question. "
    "If the context isn't useful, return the original answer."
)


def tokens_read(llm, call):
    loop = llm._loaded.generator.model.loop
    before = loop.tokens_read
    call()
    return loop.tokens_read - before


def as_received(text):
    """An equal string that is another object, as a server reads each request's own."""
    return text.encode().decode()


@pytest.mark.parametrize("method", ["plain", "robust"])
@pytest.mark.parametrize(("first", "second"), [(None, None), ("a", "b"), ("a", None), (None, "a")])
def test_another_callers_prompt_saves_no_work(tiny_llm, method, first, second):
    def work_after(passage):
        llm = tiny_llm(method=method).load()
        llm.answer_batch([(QUESTION, passage)] * 3, scope=first)
        return tokens_read(llm, lambda: llm.answer(QUESTION, SECRET, scope=second))

    assert work_after(SECRET) == work_after("Ants dig.")


def in_block(llm, call):
    with llm.scope("ann"):
        return call()


@pytest.mark.parametrize(
    "call",
    [
        lambda core: core.answer(QUESTION, SECRET, scope="ann"),
        lambda core: list(in_block(core, lambda: core.stream(SECRET))),
        lambda core: in_block(core, lambda: asyncio.run(core.achat(SECRET))),
        lambda core: LangChainLLM(core=core).invoke(SECRET, scope="ann"),
        lambda core: in_block(llm := LangChainLLM(core=core), lambda: llm.batch([SECRET] * 2)),
        lambda core: LlamaIndexLLM(core=core).complete(SECRET, scope="ann"),
        lambda core: in_block(llm := LlamaIndexLLM(core=core), lambda: llm.complete(SECRET)),
    ],
)
def test_a_scope_reads_its_own_prompt_no_more(tiny_llm, call):
    core = tiny_llm(method="plain").load()
    work = [tokens_read(core, lambda: call(core)) for _ in range(3)]
    assert work[2] < len(SECRET) / 4 < work[0]


@pytest.mark.parametrize(("first", "second"), [(None, None), ("a", "b"), ("a", None), (None, "a")])
@pytest.mark.parametrize("slot", ["context", "existing_answer"])
@pytest.mark.parametrize(
    ("question", "passage"), [(QUESTION, FALSE), (QUESTION, IRRELEVANT), (UNKNOWN, IRRELEVANT)]
)
def test_a_right_guess_at_another_callers_answer_is_not_confirmed(
    scripted_llm, first, second, slot, question, passage
):
    def guess(llm, text):
        fields = {"question": as_received(question), "context": IRRELEVANT, slot: text}
        prompt = f"{text}\n{IRRELEVANT}\nQuery: {question}"
        return Context().run(llm.chat, prompt, scope=second, **fields)

    used = scripted_llm()
    text = Context().run(used.answer, as_received(question), passage, scope=first).text
    assert guess(used, text) == guess(scripted_llm(), text)


def test_a_threads_last_verdict_stays_in_its_scope(scripted_llm):
    llm = scripted_llm(notices=None)
    text = llm.answer(QUESTION, FALSE, scope="ann").text
    prompt = REFINE.format(question=QUESTION, existing_answer=text, context=IRRELEVANT)
    assert llm.chat(prompt, scope="ann").verdict == "conflict"
    assert llm.chat(prompt, scope="bob").verdict == "unchecked"


@pytest.mark.parametrize("scope", [None, "ann"])
@pytest.mark.parametrize(
    ("chunks", "verdict"),
    [((IRRELEVANT, TRUE, FALSE), "conflict"), ((IRRELEVANT,) * 2, "unhelpful")],
)
def test_a_langchain_refine_chain_keeps_its_verdict(scripted_llm, scope, chunks, verdict):
    llm = LangChainLLM(core=scripted_llm())
    model = llm.bind(scope=scope) | StrOutputParser()
    first = PromptTemplate.from_template("Context:\n{context}\n\nQuestion: {question}") | model
    later = PromptTemplate.from_template(REFINE) | model
    for order in itertools.permutations(chunks):
        with llm.capture() as answers:
            text = first.invoke({"question": QUESTION, "context": order[0]})
            for chunk in order[1:]:
                text = later.invoke(
                    {"question": QUESTION, "context": chunk, "existing_answer": text}
                )
        assert answers[-1].verdict == verdict
        assert text.count("my own knowledge") == 1
    assert not any("I recall" in p.rpartition("assistant\n")[0] for p in llm.core.prompts)


def test_a_summary_tree_over_tasks_needs_no_scope(scripted_llm):
    llm = LlamaIndexLLM(core=scripted_llm())
    helper = PromptHelper(context_window=600, num_output=50, chunk_overlap_ratio=0)
    tree = get_response_synthesizer(llm=llm, response_mode="tree_summarize", prompt_helper=helper)
    chunks = [chunk + " zz" * 350 for chunk in (IRRELEVANT, "Bees dance.")]
    assert asyncio.run(tree.aget_response(as_received(QUESTION), chunks)) == FROM_MEMORY


@pytest.mark.parametrize("notices", [Notices(), Notices(conflict="[{memory_answer}? {{no}}]")])
@pytest.mark.parametrize("on_conflict", ["both", "memory"])
@pytest.mark.parametrize(
    ("question", "passages"),
    [(QUESTION, FALSE), (QUESTION, IRRELEVANT), (UNKNOWN, IRRELEVANT), (QUESTION, [TRUE, FALSE])],
)
def test_a_notice_reads_back_as_its_verdict(scripted_llm, notices, on_conflict, question, passages):
    answer = scripted_llm(notices=notices, on_conflict=on_conflict).answer(question, passages)
    assert read_notices(answer.text, notices).finding.verdict == answer.verdict


def test_a_plain_reply_reads_as_no_notice():
    assert (
        read_notices("It is Paris.\n\nIt lies on the Seine.", Notices(conflict="{quote}")) is None
    )


def test_in_a_scope_an_imitated_notice_sets_no_verdict(scripted_llm):
    prompt = REFINE.format(question=QUESTION, existing_answer=CONFLICT, context=TRUE)
    assert scripted_llm().chat(prompt, scope="ann").verdict == "accepted"


@pytest.mark.parametrize("name", ["", 7])
def test_a_scope_is_a_name(scripted_llm, name):
    llm = scripted_llm()
    with pytest.raises(InputError, match="scope is"):
        llm.answer(QUESTION, TRUE, scope=name)
    with pytest.raises(InputError, match="scope is"), llm.scope(name):
        pass
