"""The papers' equations written out one by one, with no thought for speed.

They read the weights of the shipped blocks, so they are both the tests' oracle and the benchmarks' baseline.
"""

import torch
from torch.nn.functional import silu
from torchdeq import get_deq

from implicitmotion.codecs import BodyFrame, decompose
from implicitmotion.equivariant import Condition, first_guess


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


def cell(weights, state, condition):
    """MotionDEQ's update, with the weights of an EqMotionCell and our bound on the scalars."""
    G, H = layer(weights.layer, injection(weights.injection, state, condition), condition)
    return G, H / (1 + (H * H).mean(dim=-1, keepdim=True)).sqrt()


def graph(weights, G, h):
    """The interaction graph, with the weights of an InteractionGraph."""
    d = activated_mlp(weights.distance, norms(differences(G)))
    heard = mean_over_others(activated_mlp(weights.edge, edges(h, d)))
    n = activated_mlp(weights.node, torch.cat([h, heard], dim=-1))
    return activated_mlp(weights.category, edges(n, d)).softmax(dim=-1)


def condition(weights, X, speed):
    """X_G, X_H, X_C and U of a centred history X, with the weights of a DCTEncoder."""
    V = X.diff(dim=1) / speed
    X_G = mix(weights.positions, weights.position_dct.encode(X).permute(0, 2, 3, 1))
    U = mix(weights.velocities, weights.velocity_dct.encode(V).permute(0, 2, 3, 1))
    _, rho, delta = decompose(X / speed, softening=0.01)
    pattern = [weights.rho(rho.mT), weights.delta(delta.mT), weights.tokens.expand(len(X), -1, -1)]
    X_H = activated_mlp(weights.scalars, torch.cat(pattern, dim=-1))
    return Condition(X_G, X_H, graph(weights.graph, torch.cat([X_G, U], dim=-1), X_H), U)


def explicit_model(model, history):
    """The four-layer explicit model's forecast (B, future, J, 3), with the weights of an EqMotion."""
    frame = BodyFrame.of(history)
    X = frame.encode(history)
    given = condition(model.encoder, X, model.speed)
    state = given.vectors, given.scalars
    for weights in model.layers:
        state = layer(weights, state, given)
    return frame.decode(model.decoder(state, given, X, model.speed))


def implicit_model(model, history, iterations=20):
    """MotionDEQ's four supervised forecasts, the fixed point's last, with the paper preset's weights.

    This is the paper's recipe on torchdeq: Anderson for all `iterations`, and the two-step gradient.
    """
    frame = BodyFrame.of(history)
    X = frame.encode(history)
    given = condition(model.encoder, X, model.speed)
    deq = get_deq(
        core="indexing", f_solver="anderson", f_max_iter=iterations, f_tol=0.0, n_states=4, grad=[2]
    )
    start = first_guess(X, given.vectors.shape[-1], given.scalars.shape[-1])
    states, _ = deq(lambda G, H: cell(model.layer.cell, (G, H), given), start)
    return [frame.decode(model.decoder(state, given, X, model.speed)) for state in states]


def implicit_loss(model, history, future, iterations=20):
    """The fixed point's squared error, plus 0.8 times that of each earlier iterate."""
    *earlier, last = (
        (forecast - future).square().mean() for forecast in implicit_model(model, history, iterations)
    )
    return last + 0.8 * sum(earlier)
