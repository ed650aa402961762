"""The papers' equations written out one by one, with no thought for speed.

They read the weights of the shipped blocks, so they are both the tests' oracle and the benchmarks' baseline.
"""

import torch
from torch.nn.functional import silu


def bar(G):
    return G.mean(dim=(1, 3), keepdim=True)


def mix(W, G):
    return G @ W.weight.T


def mlp(weights, x):
    return weights.second(silu(weights.first(x)))


def activated_mlp(weights, x):
    return silu(mlp(weights, x))


def differences(G):
    """R_ij = G_i - G_j, (B, J, J, 3, C)."""
    return G[:, :, None] - G[:, None, :]


def norms(R):
    # Several times quicker than Tensor.norm on this axis, which would flatter what we compare with it.
    return (R * R).sum(dim=3).clamp_min(torch.finfo(R.dtype).tiny).sqrt()


def edges(h, pair_features):
    """[h_i; h_j; pair_features_ij], (B, J, J, ...)."""
    h_i, h_j = torch.broadcast_tensors(h[:, :, None], h[:, None, :])
    return torch.cat([h_i, h_j, pair_features], dim=-1)


def mean_over_others(x):
    J = x.shape[1]
    others = 1 - torch.eye(J, dtype=x.dtype, device=x.device)
    return (x * others[..., None]).sum(dim=2) / (J - 1)


def layer(weights, state, condition):
    """EqMotion's five steps, with the weights of an EqMotionLayer."""
    G, h = state
    c, U, messages = condition.graph, condition.velocities, weights.messages
    R = differences(G)
    e = edges(h, norms(R))

    G = G + silu(weights.gate.linear(h))[:, :, None] * (G - bar(G))

    mixed = sum(c[..., k, None] * activated_mlp(mlp_k, e) for k, mlp_k in enumerate(messages.categories))
    G = G + (activated_mlp(messages.strength, mixed)[:, :, :, None] * R).sum(dim=2) / (G.shape[1] - 1)

    G = G + mix(weights.velocity, U)

    q, k = mix(weights.nonlinearity.query, G - bar(G)), mix(weights.nonlinearity.key, G - bar(G))
    qk, kk = (q * k).sum(dim=2, keepdim=True), (k * k).sum(dim=2, keepdim=True)
    G = bar(G) + q - qk.clamp(max=0) * k / (kk + 1e-4)

    if messages.node is not None:
        h = h + mlp(messages.node, torch.cat([h, mean_over_others(activated_mlp(messages.edge, e))], dim=-1))
    return G, h


def injection(weights, state, condition):
    """MotionDEQ's two injections, with the weights of an Injection."""
    (G, H), X_G, X_H = state, condition.vectors, condition.scalars
    g = mix(weights.state_vectors, G - bar(G)) + bar(G)
    P = mix(weights.merged_vectors, g + X_G - bar(g) - bar(X_G)) + bar(X_G)
    Q = mlp(weights.merged_scalars, mlp(weights.state_scalars, H) + X_H)
    return P, Q


def graph(weights, G, h):
    """The interaction graph, with the weights of an InteractionGraph."""
    d = activated_mlp(weights.distance, norms(differences(G)))
    heard = mean_over_others(activated_mlp(weights.edge, edges(h, d)))
    n = activated_mlp(weights.node, torch.cat([h, heard], dim=-1))
    return activated_mlp(weights.category, edges(n, d)).softmax(dim=-1)
