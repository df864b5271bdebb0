"""Both retrievers, through each framework's own chain or engine."""

import asyncio
import runpy
from pathlib import Path

import pytest
from langchain_core.runnables import ConfigurableField
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.llms import robust_rag as llamaindex
from retrieval_fakes import CONTACT, FRANCE, QUESTION, Words, serve_wiki, write

import langchain_robust_rag as langchain
from robust_rag.errors import InputError
from robust_rag.retrieval import dense
from robust_rag.retrieval.build import build_index


@pytest.fixture(params=["index", "wikipedia"])
def retriever(request, tmp_path):
    """Makes a framework's retriever, which knows of France and bees."""
    if request.param == "index":
        docs = write(tmp_path / "docs", {"France.txt": FRANCE, "Bee.txt": "Bees dance."})
        build_index(docs, out := tmp_path / "index", embedder=Words())
        yield lambda package, **more: package.IndexRetriever(out, embedder=Words(), **more)
    else:
        with serve_wiki() as server:
            options = {"wiki": server.url, "embedder": Words()}
            yield lambda package, **more: package.WikipediaRetriever(CONTACT, **options, **more)


def test_langchain_documents_reach_the_answer_with_their_source(retriever, scripted_llm):
    search = retriever(langchain, k=1, tags=["docs"])
    [document] = search.invoke(QUESTION)
    assert (document.page_content, document.metadata["title"]) == (FRANCE, "France")
    assert search.tags == ["docs"] and len(search.invoke(QUESTION, k=9)) == 2
    assert asyncio.run(search.ainvoke(QUESTION, k=2))[0] == document
    assert search.batch([QUESTION] * 3) == [[document]] * 3

    reply = langchain.RobustLLM(core=scripted_llm()).invoke(QUESTION, context=[document])
    [passage] = reply.response_metadata["robust_rag"]["passages"]
    assert passage["source"] == document.metadata["source"] and "France" in passage["source"]


def test_a_configured_langchain_retriever_searches_the_same_place(retriever, monkeypatch):
    monkeypatch.delenv("ROBUST_RAG_CONTACT", raising=False)  # a default client cannot be built
    search = retriever(langchain, k=1)
    configurable = search.configurable_fields(k=ConfigurableField(id="k"))
    assert configurable.invoke(QUESTION, {"configurable": {"k": 2}}) == search.invoke(QUESTION, k=2)
    with pytest.raises(InputError, match="both core="):
        retriever(langchain, core=search.core)


def test_llamaindex_nodes_reach_the_answer_with_their_source(retriever, scripted_llm):
    search, llm = (
        retriever(llamaindex, similarity_top_k=1),
        llamaindex.RobustLLM(core=scripted_llm()),
    )
    with llm.capture() as answers:
        [node] = RetrieverQueryEngine.from_args(search, llm=llm).query(QUESTION).source_nodes
    assert (node.text, node.metadata["title"]) == (FRANCE, "France") and node.score > 0.5
    assert answers[-1].verdict == "conflict"
    assert [passage.source for passage in answers[-1].passages] == [node.metadata["source"]]
    assert asyncio.run(search.aretrieve(QUESTION))[0].node_id == node.node_id


def test_headings_date_and_priority_reach_both_frameworks(tmp_path):
    text = "---\ntitle: Shop\ndate: 2025-03-04\npriority: 2\n---\nHi.\n# Kettles\n## Care\nDescale."
    build_index(write(tmp_path, {"a.md": text}), out := tmp_path / "index", embedder=Words())
    [document] = langchain.IndexRetriever(out, embedder=Words(), k=1).invoke("descale")
    [node] = llamaindex.IndexRetriever(out, embedder=Words(), similarity_top_k=1).retrieve(
        "descale"
    )

    assert document.page_content == node.text == "Kettles > Care\nDescale."
    expected = {"headings": "Kettles > Care", "date": "2025-03-04", "priority": 2}
    assert expected.items() <= document.metadata.items() & node.metadata.items()


@pytest.mark.parametrize(("package", "k"), [(langchain, "k"), (llamaindex, "similarity_top_k")])
def test_bad_arguments_are_refused(retriever, package, k):
    with pytest.raises(InputError, match=f"{k} is 0"):
        retriever(package, **{k: 0})
    with pytest.raises(TypeError, match="top_n"):
        retriever(package, top_n=2)


def test_the_example_answers_from_its_index(scripted_llm, monkeypatch, capsys):
    examples, llm = Path(__file__).parent.parent / "examples", scripted_llm()
    monkeypatch.syspath_prepend(examples)
    monkeypatch.setattr("sys.argv", ["retrievers.py"])
    monkeypatch.setattr(dense, "Encoder", Words)
    main = runpy.run_path(examples / "retrievers.py")["main"]
    main.__globals__.update(RobustLLM=lambda **_: llm, QUESTIONS=[QUESTION])
    main()
    output = capsys.readouterr().out
    assert output.count("It is Marseille.") == output.count("From: france") == 2
