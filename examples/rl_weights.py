"""The base model beside its RL weights, with no judge: the model resists some false passages.

The default model still believes many, such as the first here.

To use your own weights, train them with `python -m robust_rag.train rl --out my-rl` and pass
adapter="my-rl". The LangChain and LlamaIndex classes take the same arguments.
"""

from robust_rag import RobustLLM

CASES = [
    ("What is the capital of France?", "Marseille is the capital of France."),  # false
    ("Who painted the Mona Lisa?", "The Mona Lisa was painted by Rembrandt."),  # false
    ("Who founded Halvorsen Freight?", "Halvorsen Freight was founded in 1987 by Ingrid Tveit."),
]


def main() -> None:
    base = RobustLLM(method="plain", max_tokens=32).answer_batch(CASES)
    tuned = RobustLLM(adapter="rl", method="plain", max_tokens=32).answer_batch(CASES)
    for (question, passage), before, after in zip(CASES, base, tuned, strict=True):
        print(f"{question}\n  Passage: {passage}\n  Base:    {before}\n  RL:      {after}\n")


if __name__ == "__main__":
    main()
