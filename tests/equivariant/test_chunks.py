import torch

from implicitmotion.equivariant import Condition, GatedCell, JointGraph


def test_a_large_batch_gives_what_its_samples_give_alone():
    vectors, scalars, mask = torch.randn(45, 40, 3, 16), torch.randn(45, 40, 32), torch.rand(45, 1, 64)
    cell, graph = GatedCell(16, 32), JointGraph(40, 32)

    def update(rows):
        state = vectors[rows], scalars[rows]
        return cell(state, Condition(*state, graph(state[1]), mask=mask[rows]))

    with torch.no_grad():  # In chunks, and through oneDNN where torch has it.
        together = update(slice(None))
    for row in (0, 21, 44):
        for whole, alone in zip(together, update([row]), strict=True):
            torch.testing.assert_close(whole[row], alone[0])


def test_the_graph_follows_its_formula():
    graph, scalars = JointGraph(5, 16, heads=2, width=4), torch.randn(3, 5, 16)
    query, key = graph.query_key(scalars).view(3, 5, 2, 2, 4).unbind(2)
    expected = graph.prior * (1 + torch.tanh(torch.einsum("bihw,bjhw->bhij", query, key) / 2))
    torch.testing.assert_close(graph(scalars), expected)
