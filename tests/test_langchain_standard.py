"""LangChain's standard suites, the second on the default model."""

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from langchain_robust_rag import RobustLLM


class Claims:
    chat_model_class = RobustLLM
    supports_json_mode = True
    supports_model_override = False  # one object holds one model


class TestUnit(Claims, ChatModelUnitTests):
    pass


@pytest.mark.real_model
class TestIntegration(Claims, ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def one_load_for_all(self, real_llm, monkeypatch):
        own = real_llm.components
        loaded = own.generator, own.start_check, own.verifiers
        monkeypatch.setattr("robust_rag.llm.RobustLLM._load", lambda _: loaded)

    @property
    def chat_model_params(self):
        return {"timeout": 600}
