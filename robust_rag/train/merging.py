"""Turn saved LoRA weights into a whole model."""

from pathlib import Path

from robust_rag.adapters import folder, store, tuned
from robust_rag.adapters.stack import names_bundled_rl
from robust_rag.engine.load import load_model
from robust_rag.errors import AdapterError
from robust_rag.settings import DEFAULT_MODEL


def run(adapter: str, out: Path, *, model: str | None = None, overwrite: bool = False) -> None:
    folder.require_free(out, overwrite=overwrite)
    path = None if names_bundled_rl(adapter) else folder.locate(adapter)
    name, revision = model or DEFAULT_MODEL, None
    if path:
        own = folder.read_config(path, folder.BaseConfig)
        if own.kind != "lora":
            raise AdapterError(f"{path} holds {own.kind} weights; only LoRA can be merged.")
        if path.resolve() == out.resolve():
            raise AdapterError(f"{out} is the adapter itself. Name another folder.")
        name, revision = (model, None) if model else (own.base_model, own.revision)
    if Path(name).expanduser().resolve() == out.resolve():
        raise AdapterError(f"{out} is the base model. Name another folder.")
    base = load_model(name, device="cpu", dtype="float32", revision=revision, frozen=False)
    path = path or store.bundled_rl(base)
    config = tuned.checked(path, base).model_copy(update={"kind": "full"})
    card = path / folder.CARD_FILE
    text = card.read_text(encoding="utf-8") if card.exists() else ""
    text = text.replace("adapter=THIS_FOLDER)", 'adapter=THIS_FOLDER, method="plain")')
    whole = tuned.merged(tuned.with_lora(path, base))
    tuned.save(whole, base.tokenizer.backend, config, text, out, overwrite=overwrite)
