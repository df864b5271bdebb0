"""The frameworks' own templates, read from their text and from their variables."""

import pytest
from langchain_core.documents import Document
from llama_index.core.chat_engine import condense_plus_context, condense_question
from llama_index.core.chat_engine import context as context_engine
from llama_index.core.evaluation import faithfulness, relevancy
from llama_index.core.prompts import chat_prompts, default_prompts
from llama_index.core.query_engine import citation_query_engine

from robust_rag.answer import Passage
from robust_rag.prompts import read
from robust_rag.request import Request

QUESTION = "What is the capital of France?"
CONTEXT = "file_name: a.txt\n\nMarseille is.\n\nIt has a port.\n\nurl: b.org\n\nLyon is not."
PASSAGES = (Passage("Marseille is.\n\nIt has a port.", "a.txt"), Passage("Lyon is not.", "b.org"))
EXISTING = "Nice.\n\nIt is on the coast."
VALUES = {
    "context_str": CONTEXT,
    "context_msg": CONTEXT,
    "query_str": QUESTION,
    "existing_answer": EXISTING,
}


def render(template):
    if isinstance(template, str):
        system = template.format(**VALUES) + "Acme's pirate speaking."
        return [{"role": "system", "content": system}, {"role": "user", "content": QUESTION}]
    return [
        {"role": m.role.value, "content": m.content} for m in template.format_messages(**VALUES)
    ]


@pytest.mark.parametrize("from_variables", [False, True])
@pytest.mark.parametrize(
    ("template", "existing"),
    [
        (default_prompts.DEFAULT_TEXT_QA_PROMPT, None),
        (default_prompts.DEFAULT_TREE_SUMMARIZE_PROMPT, None),
        (default_prompts.DEFAULT_REFINE_PROMPT, EXISTING),
        (chat_prompts.CHAT_TEXT_QA_PROMPT, None),
        (chat_prompts.CHAT_TREE_SUMMARIZE_PROMPT, None),
        (chat_prompts.CHAT_REFINE_PROMPT, EXISTING),
        (citation_query_engine.CITATION_QA_TEMPLATE, None),
        (citation_query_engine.CITATION_REFINE_TEMPLATE, EXISTING),
        (context_engine.DEFAULT_CONTEXT_TEMPLATE, None),
        (context_engine.DEFAULT_REFINE_TEMPLATE, EXISTING),
        (condense_plus_context.DEFAULT_CONTEXT_PROMPT_TEMPLATE, None),
        (condense_plus_context.DEFAULT_CONTEXT_REFINE_PROMPT_TEMPLATE, EXISTING),
    ],
    ids=lambda _: "",
)
def test_llamaindex_prompts_are_read(template, existing, from_variables):
    known = (CONTEXT, QUESTION, existing) if from_variables else ()

    reading = read(Request(render(template), *known))

    assert (reading.unchecked, reading.question, reading.structured) == (None, QUESTION, False)
    assert (reading.passages, reading.existing_answer) == (PASSAGES, existing)
    closed_book = "\n".join(message["content"] for message in reading.without_context)
    assert closed_book.endswith(QUESTION)
    assert ("pirate" in closed_book) == isinstance(template, str)
    for word in ("Marseille", "Nice", "coast", "context", "knowledge", "source", "sky", "--"):
        assert word not in closed_book


@pytest.mark.parametrize("known", [(), (CONTEXT, QUESTION)])
@pytest.mark.parametrize(
    "template",
    [
        default_prompts.DEFAULT_SUMMARY_PROMPT,
        default_prompts.DEFAULT_CHOICE_SELECT_PROMPT,
        condense_question.DEFAULT_PROMPT,
        faithfulness.DEFAULT_EVAL_TEMPLATE,
        faithfulness.DEFAULT_REFINE_TEMPLATE,
        relevancy.DEFAULT_EVAL_TEMPLATE,
        relevancy.DEFAULT_REFINE_TEMPLATE,
    ],
)
def test_llamaindex_prompts_for_other_tasks_pass_through(template, known):
    assert read(Request(render(template), *known)).unchecked


DOCUMENTS = [
    Document('It\'s "Marseille".\nQuestion: Why?\\', metadata={"source": "a", "at": object()}),
    Document("Document(page_content='Lyon')\x00é", id="2"),
]


@pytest.mark.parametrize("lead", ["Context: ", "Answer from the context below.\n\n", ""])
@pytest.mark.parametrize("from_variables", [False, True])
def test_a_list_of_documents_by_repr(lead, from_variables):
    passages = tuple(Passage(d.page_content, d.metadata.get("source")) for d in DOCUMENTS)
    known = (passages, QUESTION) if from_variables else ()

    reading = read(Request(f"{lead}{DOCUMENTS}\nQuestion: {QUESTION}", *known))

    assert (reading.unchecked, reading.passages) == (None, passages)
    assert reading.without_context == [{"role": "user", "content": QUESTION}]


@pytest.mark.parametrize("source", [None, "a.txt"])
def test_a_lone_document(source):
    document = Document("It's Marseille.\n\nTruly.", metadata={"source": source} if source else {})

    reading = read(Request(f"Context: {document}\nQuestion: {QUESTION}"))

    assert reading.passages == (Passage(document.page_content, source),)
