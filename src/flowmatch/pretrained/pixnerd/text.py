"""Prompts as PixNerd reads them: Qwen3's last hidden state at every position, padding included."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.runtime.memory import require_memory

_PROMPTS_AT_ONCE = 8


def encode(
    prompts: Sequence[str], folder: Path, shape: tuple[int, int], device: torch.device, dtype: torch.dtype
) -> Tensor:
    """The features (len(prompts), *shape) on the CPU. The encoder is loaded for this call, and then freed."""
    from transformers import AutoTokenizer, Qwen3Model
    from transformers.utils import logging

    stored = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    require_memory(stored * dtype.itemsize / 2, device, "The text encoder")  # It is stored in 16 bits.
    loaded: Any
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    logging.set_verbosity_error()  # It would warn of the language-model head, which is left out on purpose.
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right", trust_remote_code=False)
        loaded = Qwen3Model.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"Cannot load the text encoder in {folder}: {str(error).partition(chr(10))[0]}"
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
    (encoder, report), (length, width) = loaded, shape
    if report["missing_keys"] or encoder.config.hidden_size != width:
        raise UserError(f"{folder} does not hold a whole Qwen3 of width {width}, as this PixNerd needs.")

    tokens = tokenizer(
        list(prompts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
    )
    if tokens.attention_mask.any(1).tolist() != [bool(prompt) for prompt in prompts]:
        raise UserError(f"{folder} lacks its tokenizer's files, such as tokenizer.json. Copy them there.")
    # The empty prompt has no token to attend to, and what comes of that depends on the attention backend.
    # Attending to its padding gives what the course's version of transformers gave.
    masks = tokens.attention_mask | ~tokens.attention_mask.any(1, keepdim=True)
    encoder.to(device)
    with torch.no_grad():
        features = [
            encoder(ids.to(device), mask.to(device), use_cache=False).last_hidden_state.float().cpu()
            for ids, mask in zip(
                tokens.input_ids.split(_PROMPTS_AT_ONCE), masks.split(_PROMPTS_AT_ONCE), strict=True
            )
        ]
    del encoder, loaded
    gc.collect()
    return torch.cat(features)
