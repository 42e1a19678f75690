"""The cases behind `rankpin bench --suite attention`."""

from rankpin.kernels.fused_attention.trial import AttentionCase

_TOKENS, _WIDTH = 16384, 2048  # batch × length, and heads × dim


def _forward(dim: int, length: int, causal: bool, portable: bool = False) -> AttentionCase:
    return AttentionCase(_TOKENS // length, _WIDTH // dim, length, dim, causal, portable=portable)


SUITE: dict[str, tuple[AttentionCase, ...]] = {
    "forward": (
        *(
            _forward(dim, length, causal)
            for dim in (64, 128, 256)
            for length in (1024, 4096, 16384)
            for causal in (False, True)
        ),
        AttentionCase(2, 32, 8192, 128, causal=True, kv_heads=8),
    ),
    "decode": (
        AttentionCase(32, 32, 1, 128, kv_heads=8, keys=8192),
        AttentionCase(1, 32, 1, 128, kv_heads=8, keys=131072),
    ),
    "portable": tuple(_forward(128, 4096, causal, portable=True) for causal in (False, True)),
}
