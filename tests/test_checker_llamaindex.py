import pytest
from llama_index.core.base.response.schema import (
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.evaluation import BatchEvalRunner
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.robust_rag import RobustEvaluator

from robust_rag.errors import InputError

QUESTION, FRANCE = "What is the capital of France?", "Paris is the capital of France."
NODES = [NodeWithScore(node=TextNode(text=FRANCE, metadata={"file_name": "atlas.md"}))]


@pytest.mark.parametrize(
    ("question", "reply", "contexts", "verdict"),
    [
        (QUESTION, "It is Paris.", [FRANCE], "accepted"),
        (QUESTION, "It is Lyon.", [FRANCE], "unsupported"),
        (QUESTION, "I do not know.", [], "unanswerable"),
        ("Hello!", "Hello there.", [FRANCE], "unchecked"),
    ],
)
def test_only_an_accepted_reply_passes(question, reply, contexts, verdict):
    result = RobustEvaluator().evaluate(question, reply, contexts)
    assert result.robust_rag["verdict"] == verdict and result.feedback.startswith(verdict)
    assert result.passing is (verdict == "accepted") and result.score == result.passing


def test_a_response_keeps_its_sources_and_its_faults_are_named():
    result = RobustEvaluator().evaluate_response(QUESTION, Response("It is Lyon.", NODES))
    assert result.feedback.endswith("\n- contradicted: It is Lyon.")
    assert result.robust_rag["passages"][0]["source"] == "atlas.md"


async def test_a_stream_is_read_to_its_end():
    async def pieces():
        yield "It is "
        yield "Paris."

    plain = StreamingResponse(iter(["It is ", "Paris."]), NODES)
    for response in (plain, AsyncStreamingResponse(pieces(), NODES)):
        result = await RobustEvaluator().aevaluate_response(QUESTION, response)
        assert (result.response, result.passing) == ("It is Paris.", True)


def test_the_batch_runner_takes_responses_and_strings():
    runner, replies = BatchEvalRunner({"own": RobustEvaluator()}), ["It is Paris.", "It is Lyon."]
    for results in (
        runner.evaluate_responses([QUESTION] * 2, [Response(reply, NODES) for reply in replies]),
        runner.evaluate_response_strs([QUESTION] * 2, replies, [[FRANCE]] * 2, reference=replies),
    ):
        assert [result.passing for result in results["own"]] == [True, False]


def test_what_is_missing_is_named():
    with pytest.raises(InputError, match="its contexts"):
        RobustEvaluator().evaluate(QUESTION, "It is Paris.")
    with pytest.raises(InputError, match="no source_nodes"):
        RobustEvaluator().evaluate_response(QUESTION, "It is Paris.")
