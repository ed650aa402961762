"""Every block and codec traces whole, and gives eager's result on a batch of another size."""

from itertools import product

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from implicitmotion import codecs
from implicitmotion import equivariant as blocks
from implicitmotion.equivariant import irreps
from implicitmotion.testing import randomize_weights

T, J, C, D = 5, 6, 8, 16
IRREPS = irreps.state_irreps(C, D)


class Motion(nn.Module):
    """The codecs, an encoder, a cell in a traced loop, the adapter and a decoder."""

    def __init__(self, encoder, cell, decoder):
        super().__init__()
        self.encoder, self.cell, self.decoder = encoder, cell, decoder
        self.adapter, self.dct = blocks.CorrectionAdapter(J, T, C, D), codecs.DCT(T + 2, 4)
        self.register_buffer("speed", torch.tensor(0.1))

    def forward(self, history):
        frame = codecs.BodyFrame.of(history)
        centred = frame.encode(history)
        condition = self.encoder(centred, self.speed)
        state = self.adapter(repeat(self.cell, blocks.first_guess(centred, C, D), condition), centred)
        smooth = self.dct.decode(self.dct.encode(codecs.pad_last_pose(centred, 2)))
        forecast = frame.decode(self.decoder(state, condition, centred, self.speed))
        return forecast, codecs.decompose(smooth).invariants


class Particles(nn.Module):
    """A cell in a traced loop, on the edges within a cutoff among particles of which some are padding."""

    def __init__(self, cell):
        super().__init__()
        self.cell = cell
        self.vectors, self.scalars = blocks.VectorLinear(T, C), blocks.MLP(T, D, D)

    def embed(self, history):
        positions, path = history[:, -1], history.movedim(1, -1)
        graph = blocks.neighbours(positions, cutoff=2.0, mask=positions[..., 0] < 1)
        return self.vectors(path), self.scalars(blocks.lengths(path)), graph

    def forward(self, history):
        condition = blocks.Condition(*self.embed(history))
        return repeat(self.cell, tuple(map(torch.zeros_like, condition[:2])), condition)


class IrrepsParticles(Particles):
    def forward(self, history):
        vectors, scalars, graph = self.embed(history)
        injected = irreps.to_irreps(vectors, scalars)
        edges = self.cell.edges(history[:, -1], scalars[:, :, None, :1] * scalars[:, None, :, :1], graph)
        (state,) = repeat(lambda z: (self.cell(*z, injected, edges),), (torch.zeros_like(injected),))
        return irreps.from_irreps(state, "16x0e + 8x1o")


def repeat(cell, state, *inputs):
    """Three steps: in the body of a `torch.while_loop` when traced, as in a solve."""
    if not torch.compiler.is_compiling():
        return cell(cell(cell(state, *inputs), *inputs), *inputs)

    def body(step, *state):
        return step + 1, *(part.contiguous() for part in cell(state, *inputs))

    start = (part.contiguous() for part in state)
    return torch.while_loop(lambda step, *_: step < 3, body, (torch.tensor(0), *start))[1:]


# Each encoder meets the other's cell, so that the graph's conversions are traced too.
MODELS = {
    "eqmotion": lambda: Motion(
        blocks.KinematicEncoder(range(-1, J - 1), T, C, D, dct=True),
        blocks.EqMotionCell(J, C, D),
        blocks.VelocityDecoder(C, D, 4, dct=True),
    ),
    "gated": lambda: Motion(blocks.DCTEncoder(J, T, C, D), blocks.GatedCell(C, D), blocks.DCTDecoder(C, 4)),
    "particles": lambda: Particles(blocks.ParticleCell(C, D, 16)),
    "irreps": lambda: IrrepsParticles(irreps.IrrepsCell(IRREPS, lmax=1, edge_features=1)),
}
ANY_BATCH = ({0: torch.export.Dim("batch")},)


def history(batch):
    return torch.randn(batch, 1, J, 3) + 0.1 * torch.randn(batch, T, J, 3).cumsum(1)


def compiled(model):
    return torch.compile(model, fullgraph=True, backend="eager")


def exported(model):
    return torch.export.export(model, (history(2),), dynamic_shapes=ANY_BATCH).module()


def in_onnxruntime(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    program = torch.onnx.export(model, (history(2),), dynamic_shapes=ANY_BATCH, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    return lambda x: list(map(torch.from_numpy, session.run(None, {"history": x.numpy()})))


def mapped(model):
    return lambda x: [part[:, 0] for part in torch.vmap(model)(x[:, None])]


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize(
    ("name", "trace"),
    # ONNX export starts from torch.export, which only treats the search for neighbours differently.
    [*product(MODELS, [compiled, in_onnxruntime, mapped]), ("particles", exported)],
)
@torch.no_grad()
def test_tracing_gives_eagers_result(name, trace):
    torch.compiler.reset()  # An earlier export leaves guards on torch.while_loop that can fail a later one.
    model, unseen = randomize_weights(MODELS[name]()).eval(), history(7)
    assert_close(list(trace(model)(unseen)), list(model(unseen)), rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("error:There is a performance drop")
@torch.no_grad()
def test_vmap_at_the_size_where_kernels_fuse():
    mlp, x = blocks.MLP(64, 64, 64), torch.randn(2, 2048, 64)
    assert_close(torch.vmap(mlp)(x), mlp(x))
