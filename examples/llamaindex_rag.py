"""An ordinary LlamaIndex query engine, run with the check off and on.

python examples/llamaindex_rag.py
"""

from documents import DOCUMENTS, EMBEDDING_MODEL, MAX_TOKENS, QUESTIONS, show
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.llms.robust_rag import RobustLLM
from pydantic import PrivateAttr
from sentence_transformers import SentenceTransformer


class LocalEmbedding(BaseEmbedding):
    _model: SentenceTransformer = PrivateAttr(
        default_factory=lambda: SentenceTransformer(EMBEDDING_MODEL)
    )

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._model.encode(text).tolist()

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)


def main() -> None:
    documents = [Document(text=text, id_=name) for name, text in DOCUMENTS.items()]
    index = VectorStoreIndex.from_documents(documents, embed_model=LocalEmbedding())

    llm = RobustLLM(max_tokens=MAX_TOKENS)
    plain_llm = RobustLLM(method="plain", max_tokens=MAX_TOKENS)
    plain_engine = index.as_query_engine(llm=plain_llm, similarity_top_k=1)
    robust_engine = index.as_query_engine(llm=llm, similarity_top_k=1)

    for question in QUESTIONS:
        plain = plain_engine.query(question)
        with llm.capture() as answers:
            robust = robust_engine.query(question)
        source = str(robust.source_nodes[0].node.ref_doc_id)
        show(question, source, str(plain), str(robust), answers[-1])


if __name__ == "__main__":
    main()
