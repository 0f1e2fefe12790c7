"""Trains a tiny Llama with Hugging Face's Trainer: hf_trainer.py FOLDER. It knows nothing of Weir."""

import json
import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

folder = Path(sys.argv[1])
set_seed(0)
config = LlamaConfig(
    vocab_size=512, hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4
)
model = LlamaForCausalLM(config)
examples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(512, (48, 64))]
arguments = TrainingArguments(
    output_dir=str(folder),
    num_train_epochs=1,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    learning_rate=1e-3,
    logging_steps=1,
    save_steps=4,
    full_determinism=True,
    skip_memory_metrics=False,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(model=model, args=arguments, train_dataset=examples, eval_dataset=examples[:8])
metrics = trainer.train().metrics
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
answer = {
    "backend": torch.cuda.get_allocator_backend(),
    "device": model.device.type,
    "losses": [*losses, trainer.evaluate()["eval_loss"]],
    "weights": [parameter.double().sum().item() for parameter in model.parameters()],
    "allocated": metrics.get("train_mem_gpu_alloc_delta"),
}
(folder / "answer.json").write_text(json.dumps(answer))
