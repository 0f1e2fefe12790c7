"""Generates from a tiny Llama with a static cache under torch.compile: hf_generate.py FOLDER.

It knows nothing of Weir.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM, set_seed

device = "cuda" if torch.cuda.is_available() else "cpu"
set_seed(0)
config = LlamaConfig(
    vocab_size=512,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=1,
    num_attention_heads=2,
    initializer_range=0.2,
    eos_token_id=None,
)
model = LlamaForCausalLM(config).to(device).eval()
prompts = torch.randint(512, (2, 2, 8)).to(device)

replays = []
replay = torch.cuda.CUDAGraph.replay
torch.cuda.CUDAGraph.replay = lambda graph: replays.append(replay(graph))


def generate(**options):
    options |= {"max_new_tokens": 12, "do_sample": False, "cache_implementation": "static"}
    return [
        model.generate(each, attention_mask=torch.ones_like(each), **options).tolist() for each in prompts
    ]


answer = {
    "backend": torch.cuda.get_allocator_backend(),
    "device": device,
    "tokens": generate(compile_config=CompileConfig(mode="reduce-overhead")),
    "eager_tokens": generate(disable_compile=True),
    "replays": len(replays),
}
Path(sys.argv[1], "answer.json").write_text(json.dumps(answer))
