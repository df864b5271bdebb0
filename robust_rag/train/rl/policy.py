"""The model that trains: its LoRA, and how its weights and gradients are shared by processes."""

from typing import Any

import torch
from accelerate.utils import parse_flag_from_env
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.network import Network, decoder_layers, twin
from robust_rag.errors import DataError
from robust_rag.evaluate.processes import Team
from robust_rag.train.checkpoint import whole
from robust_rag.train.rl.plan import Plan


class Policy:
    """`sampler` decodes and `learner` takes gradients. They are one network, except under FSDP:
    replies end at different steps, and so each process needs whole weights to decode with."""

    def __init__(self, base: LanguageModel, plan: Plan, seed: int, team: Team) -> None:
        self._team, depth = team, base.network.depth
        self.frozen_layers = 0
        self.saved: Any = base.model
        """What `save_pretrained` is called on."""
        model = base.model.requires_grad_(plan.weights == "full")
        if plan.weights == "lora":
            config = lora_config(model, plan)
            self.frozen_layers = config.layers_to_transform[0]
            torch.manual_seed(seed)
            try:
                self.saved = get_peft_model(twin(model), config)
            except ValueError as error:
                raise DataError(f"LoRA does not fit; set rl.weights=full. {error}") from error
            model = self.saved.get_base_model()
        trained = {
            name: weight for name, weight in model.named_parameters() if weight.requires_grad
        }
        self._whole = list(trained.values())
        self.sampler = base.with_weights(model)
        self.sharded = team.size > 1 and parse_flag_from_env("ACCELERATE_USE_FSDP")
        if self.sharded and base.in_int8:
            raise DataError("FSDP does not run in int8. Set dtype=auto.")
        self.learner = Network(model) if self.sharded else self.sampler.network
        module = self.learner.module
        for name, weight in module.named_parameters():
            weight.requires_grad_(name in trained)
        if self.sharded:
            mesh = init_device_mesh(team.device.type, (team.size,))
            for part in (*decoder_layers(module, depth), module):
                fully_shard(part, mesh=mesh)
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]

    def backward(self, loss: Tensor) -> None:
        """Of this process's part of the loss. FSDP averages gradients, and the parts are summed."""
        (loss * self._team.size if self.sharded else loss).backward()

    def sum_gradients(self) -> None:
        for weight in self.weights:
            if weight.grad is None:  # this process had nothing to learn from
                weight.grad = torch.zeros_like(weight)
            if not self.sharded:
                weight.grad = self._team.sum(weight.grad)

    @torch.no_grad()
    def publish(self) -> None:
        """Give the sampler the learner's weights."""
        for own, weight in zip(self._whole, self.weights, strict=True) if self.sharded else ():
            own.copy_(whole(weight))

    @torch.no_grad()
    def extrapolate(self, factor: float) -> None:
        """Multiply what the LoRA adds, in the weights that sample and are saved."""
        for name, weight in self.saved.named_parameters():
            if ".lora_B." in name:
                weight.mul_(factor)


def lora_config(model: Any, plan: Plan) -> Any:
    """On every linear map of the top layers."""
    depth = model.config.get_text_config().num_hidden_layers
    if (top := plan.layers or -(-depth // 2)) > depth:
        raise DataError(f"rl.layers is {top}, and the model has {depth}.")
    linear = {
        name.rpartition(".")[2]
        for name, module in decoder_layers(model, depth)[-1].named_modules()
        if type(module).__name__ in ("Linear", "Conv1D")
    }
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=plan.rank,
        lora_alpha=plan.alpha,
        target_modules=sorted(linear),
        layers_to_transform=list(range(depth - top, depth)),
    )
