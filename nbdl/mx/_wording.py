"""The runtime's advice, which speaks of PyTorch's names, as an MXNet program would follow it."""

from __future__ import annotations

import re

_WORDS = [
    (
        r"call optimizer\.zero_grad\(\) before backward\(\)",
        "call net.collect_params().zero_grad() after each step",
    ),
    (r"optimizer\.step\(\)", "trainer.step(batch_size)"),
    (r"make the optimizer again", "make the Trainer again"),
    (r"move it out of the no_grad\(\) block", "compute it inside `with autograd.record():`"),
    (r"no_grad\(\) cuts", "computing outside autograd.record() cuts"),
    (r"call \S+\.eval\(\) first, .*", "evaluate outside autograd.record() and train_mode()"),
    (r"requires_grad_\(False\)", "collect_params().setattr('grad_req', 'null')"),
    (r"nn\.utils\.clip_grad_norm_", "gluon.utils.clip_global_norm"),
    (r"use nn\.Module(List|Dict)", "keep it in an nn.Sequential, or call register_child"),
    (r"wrap it in nn\.Parameter.*", "make it with self.params.get(...)"),
    (
        r"parameters\(\), the optimizer, to\(\) and state_dict\(\)",
        "collect_params(), the Trainer and save_parameters()",
    ),
    (r"make the layer with batch_first=True", "make the layer with layout='NTC'"),
    (r"remove detach\(\)", "remove the detach() or BlockGrad"),
    (r"detach\(\) cuts", "detach() or BlockGrad cuts"),
    (r", or gumbel_softmax\(hard=True\)", ""),
    (r"\bcross_entropy\b", "SoftmaxCrossEntropyLoss"),
    (r"nbdl\.tensor\(\)", "nd.array()"),
    (r"\bitem\(\)", "asscalar()"),
    (r"\bunsqueeze\(", "expand_dims("),
    (r" or permute\(\)", ""),
    (r"\bpermute\(", "transpose("),
    (r"\bkeepdim=", "keepdims="),
    (r"\bdim=", "axis="),
    (r"\bclone\(\)", "copy()"),
    (r"\.float\(\)", ".astype('float32')"),
    (r"\.long\(\)", ".astype('int64')"),
    (r"\btensor ops\b", "nd's operators"),
]


def in_its_words(text: str) -> str:
    for pattern, words in _WORDS:
        text = re.sub(pattern, words, text)
    return text
