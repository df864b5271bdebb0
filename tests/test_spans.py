import pytest
import torch
from tiny import tiny_model, tiny_tokenizer
from tokenizers import processors
from transformers import AutoConfig, AutoModelForQuestionAnswering

from robust_rag.encoders.extractor import Reader
from robust_rag.engine.language_model import LanguageModel
from robust_rag.errors import ModelError
from robust_rag.runtime import packed


@pytest.fixture
def reader(tmp_path):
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
    reader, seven = Reader(tmp_path, MODEL), tokenizer.convert_tokens_to_ids("7")
    reader.inputs = []

    def point(_, __, inputs, output):
        reader.inputs.append(inputs["input_ids"][0].tolist())
        output.start_logits = output.end_logits = 5.0 * (inputs["input_ids"] == seven)

    reader._model.register_forward_hook(point, with_kwargs=True)
    return reader


@pytest.mark.parametrize("before", [0, 1, 70, 72, 73, 74, 75, 140, 400])
def test_an_answer_is_found_whole_anywhere_in_a_long_passage(reader, before):
    passage = "word " * before + "costs 1,275.50 now" + " word" * 3
    span = reader.span("How much?", passage)
    assert (span.text, span.start, span.margin) == ("1,275.50", passage.index("1,"), 10)
    assert max(map(len, reader.inputs)) <= 384


MODEL = LanguageModel(tiny_model(), tiny_tokenizer())


def test_the_question_is_never_the_answer_and_control_tokens_stay_text(reader):
    span = reader.span("What is 7? " * 200, "Nothing <|end|> here \ud83d")
    assert span.margin == 0 and reader.inputs[0].count(257) == 2


def test_a_question_reads_the_same_however_it_is_typed(reader):
    assert torch.equal(reader.encode("who  wrote Emma"), reader.encode("Who wrote Emma?"))
    assert not torch.equal(reader.encode("Who read Emma?"), reader.encode("Who wrote Emma?"))


def test_filler_changes_nothing_that_is_read(reader, monkeypatch):
    reader._model._forward_hooks.clear()
    span, states = reader.span("Who?", "Ann and Bob"), reader.encode("Who?")
    monkeypatch.setattr(packed, "filler", lambda rows, like: 50)
    filled = reader.span("Who?", "Ann and Bob")
    assert (filled.text, filled.margin) == (span.text, pytest.approx(span.margin, abs=1e-6))
    torch.testing.assert_close(reader.encode("Who?"), states)


def test_a_missing_reader_is_named(tmp_path):
    with pytest.raises(ModelError, match="nowhere"):
        Reader(tmp_path / "nowhere", MODEL)
