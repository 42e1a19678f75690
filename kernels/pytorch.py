"""The kernels as PyTorch operators: tensors in and out, autograd, `torch.compile` and CUDA graphs.

Results and scratch come from PyTorch's allocator, and work is queued on its current stream.
"""

from rankpin.kernels.fused_attention.operators import attention, attention_varlen
from rankpin.kernels.matmul.operators import matmul

__all__ = ["attention", "attention_varlen", "matmul"]
