"""Converts a SmolLM-family checkpoint from safetensors to a 4-bit GGUF file, with numpy alone."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from upslope_evidence.errors import InputError

# llama.cpp picks a pre-tokenizer by name, and the wrong one garbles text silently. This is the one it calls `smollm`.
_PRE_TOKENIZERS = ["Digits", "ByteLevel"]


def check_supported(repository: str, source: Path) -> None:
    """Raise InputError unless the description files in `source` are those of a model that `convert` handles."""
    config, tokenizer = _read(source, "config"), _read(source, "tokenizer")
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if config.get("model_type") != "llama" or config.get("rope_scaling") or config.get("attention_bias"):
        reason = "it is not a plain Llama model"
    elif [step["type"] for step in steps] != _PRE_TOKENIZERS:
        reason = "it does not use SmolLM's tokenizer"
    elif "chat_template" not in _read(source, "tokenizer_config"):
        reason = "it has no chat template"
    else:
        return
    raise InputError(
        f"Upslope cannot convert {repository}: {reason}. It converts SmolLM2's instruction-tuned models and their "
        "fine-tunes. For any other model, download a GGUF file of it and name that: local:PATH.gguf"
    )


def convert(source: Path, target: Path) -> None:
    """Write the checkpoint in the folder `source` to `target`."""
    shards = sorted(source.glob("model*.safetensors"))
    if not shards:
        raise InputError("This model has no safetensors weights. Download a GGUF file of it and name local:PATH.gguf")
    config = _read(source, "config")
    writer = gguf.GGUFWriter(target, "llama")
    _add_architecture(writer, config)
    _add_tokenizer(writer, source)
    for shard in shards:
        # The numpy reader of safetensors has no bfloat16, so take the raw bytes.
        tensors = sorted(safetensors.deserialize(shard.read_bytes()))  # type: ignore[no-untyped-call]
        for name, tensor in track(tensors, "Converting", console=Console(stderr=True), disable=not sys.stderr.isatty()):
            _add_tensor(writer, config, name, _floats(tensor))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(source: Path, stem: str) -> dict[str, Any]:
    path = source / f"{stem}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer, options = _read(source, "tokenizer"), _read(source, "tokenizer_config")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    # Older tokenizer files spell a merge as "a b", newer ones as ["a", "b"].
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(ids[options["bos_token"]])
    writer.add_eos_token_id(ids[options["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(options["chat_template"])


def _floats(tensor: dict[str, Any]) -> NDArray[np.float32]:
    if tensor["dtype"] == "BF16":  # A bfloat16 is the upper half of a float32.
        values = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(tensor["data"], {"F16": "<f2", "F32": "<f4"}[tensor["dtype"]]).astype(np.float32)
    return values.reshape(tensor["shape"])


def _add_tensor(writer: gguf.GGUFWriter, config: dict[str, Any], name: str, values: NDArray[np.float32]) -> None:
    if name.endswith("q_proj.weight"):
        values = _interleave_rotary_halves(values, config["num_attention_heads"])
    elif name.endswith("k_proj.weight"):
        values = _interleave_rotary_halves(values, config["num_key_value_heads"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    gguf_name = names.get_name(name, try_suffixes=(".weight",))
    if gguf_name is None:
        raise InputError(f"Upslope cannot convert the tensor {name}. Name a GGUF file of this model: local:PATH.gguf")
    kind = _storage(gguf_name, values)
    writer.add_tensor(gguf_name, gguf.quantize(values, kind), raw_dtype=kind)


def _interleave_rotary_halves(rows: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates dimension i of a head with i + half; llama.cpp rotates neighbours."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _storage(gguf_name: str, values: NDArray[np.float32]) -> gguf.GGMLQuantizationType:
    if values.ndim == 1:
        return gguf.GGMLQuantizationType.F32
    if gguf_name in ("token_embd.weight", "output.weight"):  # These set the logits, so their error shows most.
        return gguf.GGMLQuantizationType.Q8_0
    return gguf.GGMLQuantizationType.Q4_0
