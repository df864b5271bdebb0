import numpy as np
import pytest
import torch
from tiny import tiny_tokenizer
from tokenizers import processors
from transformers import AutoConfig, AutoModelForQuestionAnswering

from robust_rag.encoders.extractor import AnswerExtractor
from robust_rag.errors import ModelError
from robust_rag.runtime import packed


@pytest.fixture
def extractor(tmp_path):
    """It points at every "7"."""
    tokenizer = tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|start|> $A <|end|>",
        pair="<|start|> $A <|end|> $B <|end|>",
        special_tokens=[("<|start|>", 256), ("<|end|>", 257)],
    )
    shape = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    config = AutoConfig.for_model("bert", vocab_size=258, num_hidden_layers=1, **shape)
    AutoModelForQuestionAnswering.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    extractor, seven = AnswerExtractor(tmp_path, *ON_THE_CPU), tokenizer.convert_tokens_to_ids("7")
    extractor.inputs = []

    def point(_, __, inputs, output):
        extractor.inputs.append(inputs["input_ids"][0].tolist())
        output.start_logits = output.end_logits = 5.0 * (inputs["input_ids"] == seven)

    extractor._model.register_forward_hook(point, with_kwargs=True)
    return extractor


@pytest.mark.parametrize("before", [0, 1, 70, 72, 73, 74, 75, 140, 400])
def test_an_answer_is_found_whole_anywhere_in_a_long_passage(extractor, before):
    passage = "word " * before + "costs 1,275.50 now" + " word" * 3
    span = extractor.span("How much?", passage)
    assert (span.text, span.start, span.margin) == ("1,275.50", passage.index("1,"), 10)
    assert max(map(len, extractor.inputs)) <= 384


ON_THE_CPU = torch.device("cpu"), torch.float32


def test_padding_is_not_read(extractor):
    passage = "It costs" + " " * 60_000 + "7 euros."
    assert extractor.span("How much?", passage).start == passage.index("7")
    assert len(extractor.inputs) == 1


def test_the_question_is_never_the_answer_and_control_tokens_stay_text(extractor):
    span = extractor.span("What is 7? " * 200, "Nothing <|end|> here \ud83d")
    assert span.margin == 0 and extractor.inputs[0].count(257) == 2


def test_a_question_reads_the_same_however_it_is_typed(extractor):
    assert np.array_equal(extractor.encode("who  wrote Emma"), extractor.encode("Who wrote Emma?"))
    assert not np.array_equal(
        extractor.encode("Who read Emma?"), extractor.encode("Who wrote Emma?")
    )


def test_filler_changes_nothing_that_is_read(extractor, monkeypatch):
    extractor._model._forward_hooks.clear()
    span, states = extractor.span("Who?", "Ann and Bob"), extractor.encode("Who?")
    monkeypatch.setattr(packed, "filler", lambda rows, like: 50)
    filled = extractor.span("Who?", "Ann and Bob")
    assert (filled.text, filled.margin) == (span.text, pytest.approx(span.margin, abs=1e-6))
    torch.testing.assert_close(extractor.encode("Who?"), states)


def test_a_missing_extractor_is_named(tmp_path):
    with pytest.raises(ModelError, match="nowhere"):
        AnswerExtractor(tmp_path / "nowhere", *ON_THE_CPU)
