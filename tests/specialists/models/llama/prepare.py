# /// script
# dependencies = ["gguf", "huggingface_hub", "ml_dtypes", "safetensors"]
# ///
"""Write SmolLM2-360M-Instruct as a GGUF file: `uv run prepare.py FILE`.

conda-forge's llama.cpp has no converter, and llama.cpp's own needs PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0

folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
config = json.loads((folder / "config.json").read_bytes())
tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

out = gguf.GGUFWriter(sys.argv[1], "llama")
out.add_context_length(config["max_position_embeddings"])
out.add_embedding_length(config["hidden_size"])
out.add_feed_forward_length(config["intermediate_size"])
out.add_block_count(config["num_hidden_layers"])
out.add_head_count(heads["q_proj"])
out.add_head_count_kv(heads["k_proj"])
out.add_layer_norm_rms_eps(config["rms_norm_eps"])
out.add_rope_freq_base(config["rope_theta"])

vocabulary = tokenizer["model"]["vocab"]
tokens = sorted(vocabulary, key=vocabulary.get)
special = {token["content"] for token in tokenizer["added_tokens"]}
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(tokens)
out.add_token_types([gguf.TokenType["CONTROL" if t in special else "NORMAL"] for t in tokens])
gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, stored in load_file(folder / "model.safetensors").items():
    weights = stored.astype("float32")
    if count := heads.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring rows of a head, where the original pairs its two halves.
        weights = weights.reshape(count, 2, -1, stored.shape[1]).swapaxes(1, 2)
        weights = weights.reshape(stored.shape)
    name = names.get_name(name, try_suffixes=[".weight"])
    if weights.ndim == 1:
        out.add_tensor(name, weights)
    else:
        out.add_tensor(name, gguf.quantize(weights, Q8), raw_dtype=Q8)

out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
