"""From a read prompt to its `Answer`: the evidence, the verdict, the reply and its wording."""
