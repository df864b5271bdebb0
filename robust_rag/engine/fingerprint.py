"""Recognise a model by its weights, whatever its name, folder or dtype."""

from dataclasses import dataclass

import torch
from accelerate.utils import align_module_device
from transformers import PreTrainedModel

_VALUES = 64  # read from each sampled matrix


@dataclass(frozen=True)
class Fingerprint:
    """A model's shape, and the first values of five matrices spread over its depth.

    Quantised matrices are passed over, so a quantised model is not taken for its original.
    """

    architecture: str
    depth: int
    width: int
    values: tuple[float, ...]

    @classmethod
    def of(cls, model: PreTrainedModel) -> "Fingerprint":
        config = model.config.get_text_config()
        names = [name for name, p in sorted(model.named_parameters()) if _is_plain_matrix(p)]
        values: list[float] = []
        for name in (names[i * (len(names) - 1) // 4] for i in range(5) if names):
            with align_module_device(model.get_submodule(name.rpartition(".")[0])):  # if offloaded
                # Rounded as the coarsest dtype rounds them, so that all dtypes agree.
                values += model.get_parameter(name).detach().flatten()[:_VALUES].bfloat16().tolist()
        return cls(config.model_type, config.num_hidden_layers, config.hidden_size, tuple(values))

    def matches(self, other: "Fingerprint") -> bool:
        shapes = {(f.architecture, f.depth, f.width, len(f.values)) for f in (self, other)}
        if len(shapes) > 1:
            return False
        # A cast by way of float16 can move a value by one step; tuning moves many further.
        ours, theirs = torch.tensor(self.values), torch.tensor(other.values)
        return torch.allclose(ours, theirs, rtol=2**-7, atol=1e-6)


def _is_plain_matrix(weight: torch.Tensor) -> bool:
    return type(weight) is torch.nn.Parameter and weight.is_floating_point() and weight.ndim == 2
