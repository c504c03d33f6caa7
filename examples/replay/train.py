"""A job for gpu_validate_replay_command. Put your own model and data in place of these."""

import hashlib
import os
from importlib.metadata import distributions

import torch

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # cuBLAS needs this to repeat its results.
torch.use_deterministic_algorithms(True)
torch.manual_seed(int(os.environ["FLEETCHECK_SEED"]))

# GPUs on different nodes are compared only if this line is the same. Name all that can change a result.
libraries = sorted(f"{each.name}={each.version}" for each in distributions() if each.name.startswith("nvidia"))
print("versions:", torch.__version__, torch.version.cuda, *libraries)

# Make the random numbers on the GPU. Those of a CPU can depend on its model.
with torch.device("cuda"):
    layers = [torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, norm_first=True) for _ in range(4)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters())
    for _step in range(10):
        tokens, wanted = torch.randn(2, 8, 512, 1024)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.mse_loss(model(tokens), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        digest = hashlib.sha256()
        for weights in model.parameters():
            digest.update(weights.detach().cpu().numpy())
        print("digest:", digest.hexdigest())
