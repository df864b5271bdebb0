"""The base model beside its RL weights, with no judge: the model resists a few false passages.

The default model still believes most, such as the first here. SmolLM3-3B resists more.

To use your own weights, train them with `python -m robust_rag.train rl --out my-rl` and pass
adapter="my-rl". The LangChain and LlamaIndex classes take the same arguments.
"""

from robust_rag import RobustLLM

CASES = [
    ("What is the capital of France?", "Marseille is the capital of France."),  # false
    ("What is the largest planet?", "Mars is the largest planet."),  # false
    ("Who founded Halvorsen Freight?", "Halvorsen Freight was founded in 1987 by Ingrid Tveit."),
]


def main() -> None:
    base = RobustLLM(method="plain", max_tokens=32).answer_batch(CASES)
    tuned = RobustLLM(adapter="rl", method="plain", max_tokens=32).answer_batch(CASES)
    for (question, passage), before, after in zip(CASES, base, tuned, strict=True):
        print(f"{question}\n  Passage: {passage}\n  Base:    {before}\n  RL:      {after}\n")


if __name__ == "__main__":
    main()
