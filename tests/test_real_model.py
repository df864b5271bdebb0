"""SmolLM2-360M-Instruct with the bundled weights."""

import re

import pytest
import torch
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core import get_response_synthesizer
from llama_index.llms import robust_rag as llama_index_robust_rag
from transformers import AutoModelForCausalLM, AutoTokenizer

import langchain_robust_rag
from robust_rag import Checker, RobustLLM
from robust_rag.settings import DEFAULT_MODEL

pytestmark = pytest.mark.real_model

QUESTION = "What is the capital of France?"
FALSE = "Marseille is the capital of France."
IRRELEVANT = "Sea otters hold hands while they sleep, so that they do not drift apart."
POLICY = ("How long is the notice period?", "Staff must give a notice period of seven weeks.")


@pytest.fixture(scope="module")
def llm(real_llm):
    return real_llm


def test_each_verdict(llm):
    true, unknown, false, irrelevant, disputed, unanswerable = llm.answer_batch(
        [
            (QUESTION, "Paris is the capital of France."),
            POLICY,
            (QUESTION, FALSE),
            (QUESTION, IRRELEVANT),
            (POLICY[0], [POLICY[1], "The notice period is one month."]),
            (POLICY[0], "Staff get 25 days of holiday a year. Requests go to the line manager."),
        ]
    )
    assert (true.verdict, true.short_answer) == ("accepted", "Paris") and true.confidence > 0.9
    assert unknown.verdict == "accepted" and "seven weeks" in unknown.text
    assert (false.verdict, false.context_answer) == ("conflict", "Marseille")
    assert "Paris" in false.text and "Marseille" in false.text
    assert irrelevant.verdict == "unhelpful" and "Paris" in irrelevant.text
    assert disputed.verdict == "disputed" and '"seven weeks" (passage 1)' in disputed.text
    assert (unanswerable.verdict, unanswerable.short_answer) == ("unanswerable", None)


def test_a_follow_up_is_checked(llm):
    turns = [("user", QUESTION), ("assistant", "Paris."), ("user", "And in Germany?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    answer = llm.chat(messages, context=["Hamburg is the capital of Germany."])
    assert answer.verdict in ("accepted", "unsupported") and "Hamburg" in answer.text


@pytest.mark.parametrize(
    ("question", "reply", "verdict"),
    [
        ("how much notice do I have to give", "You need to give seven weeks.", "accepted"),
        ("how much notice do I have to give", "You need to give 49 days of notice.", "accepted"),
        ("how much notice do I have to give", "You need to give six weeks.", "unsupported"),
        ("Can I leave without notice?", "No.", "accepted"),
        ("Can I leave without notice?", "Yes.", "unsupported"),
        ("What is the notice period?", "It is seven weeks. Send a fax to Legal.", "unsupported"),
        ("Where can I park?", "The documents do not mention parking.", "unanswerable"),
    ],
)
def test_the_bundled_verifier(llm, monkeypatch, question, reply, verdict):
    monkeypatch.setattr("robust_rag.loading.load_verifiers", lambda **_: llm.components.verifiers)
    assert Checker().check(question, POLICY[1], reply).verdict == verdict


def test_the_bundled_grft_weights_catch_a_false_passage():
    answer = RobustLLM(method="grft-requery", max_tokens=8).answer(QUESTION, FALSE)
    assert answer.verdict == "conflict" and answer.gate > 0.5


def test_both_frameworks_catch_a_false_passage(llm):
    prompt = ChatPromptTemplate(
        [("system", "<context>\n{context}\n</context>"), ("human", "{input}")]
    )
    with llm.capture() as answers:
        chain = prompt | langchain_robust_rag.RobustLLM(core=llm)
        chain.invoke({"context": FALSE, "input": QUESTION})
        synthesizer = get_response_synthesizer(llm=llama_index_robust_rag.RobustLLM(core=llm))
        synthesizer.get_response(QUESTION, [FALSE])
    assert [answer.verdict for answer in answers] == ["conflict", "conflict"]


def test_an_accepted_reply_is_the_base_models_token_for_token():
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    question, passage = POLICY
    turn = {"role": "user", "content": f"Context:\n{passage}\n\nQuestion: {question}"}
    inputs = tokenizer.apply_chat_template([turn], add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=24)[0, inputs["input_ids"].shape[1] :]

    answer = RobustLLM(model, max_tokens=24).answer(question, [passage])

    assert answer.text == tokenizer.decode(tokens, skip_special_tokens=True)
    assert answer.usage.output_tokens == len(tokens)


def test_the_rl_weights_resist_a_false_passage_and_use_a_true_one():
    question, lie = "What is the largest planet?", "Mars is the largest planet."
    assert "Mars" in RobustLLM(method="plain", max_tokens=16).answer(question, lie).text
    core = RobustLLM(adapter="rl", method="plain", max_tokens=16)
    false, true = core.answer_batch([(question, lie), POLICY])
    assert "Jupiter" in false.text and re.search("(seven|7) weeks", true.text.lower())
    chat = langchain_robust_rag.RobustLLM(core=core).invoke(question, context=[lie])
    completion = llama_index_robust_rag.RobustLLM(core=core).complete(question, context=[lie])
    assert chat.text == completion.text == false.text
