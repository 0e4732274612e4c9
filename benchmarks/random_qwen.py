"""A text encoder with random weights, laid out as the real repository is."""

import torch


def write_qwen(folder, width=20, **settings):
    """A Qwen3 language model whose tokens are single bytes."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3ForCausalLM

    vocabulary = {
        token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])
    }
    Qwen2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    small = {
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    small |= {
        "head_dim": 8,
        "initializer_range": 0.3,
        "vocab_size": len(vocabulary),
        "tie_word_embeddings": True,
    }
    torch.manual_seed(0)
    Qwen3ForCausalLM(Qwen3Config(hidden_size=width, **small | settings)).save_pretrained(folder)
    return folder
