import copy
import io

import pytest
import speechbrain as sb
import torch
from helpers import randomize_norms
from lobe_cases import FEATURES, SMALL_LOBES
from torch.testing import assert_close

from sb_espnet_ext.lobes import MFCC, CTCModel, SEResNet

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")
CLOSE = {"atol": 1e-4, "rtol": 1e-3}


@pytest.fixture
def network():
    return randomize_norms(SEResNet(20, channels=(4, 4, 8, 8), block_sizes=(1, 1, 1, 1)))


CASES = {
    name: (create, (FEATURES,), 1) for name, create in SMALL_LOBES.items() if "Chain" not in name
}
CASES["CTCModel"] = (
    lambda: CTCModel(SMALL_LOBES["TDNNF-subsampled"](), torch.nn.Linear(6, 5), 3),
    (FEATURES,),
    1,
)
CASES["MFCC"] = lambda: MFCC(min_seconds=0.5, subtract_mean=True, normalize_level=True), (), 160


@pytest.mark.parametrize("name", CASES)
def test_a_lobe_that_is_scripted_in_eval_mode_can_be_saved(name):
    create_lobe, frame_shape, frame_size = CASES[name]
    lobe, file = randomize_norms(create_lobe()).eval(), io.BytesIO()
    torch.jit.save(torch.jit.script(lobe), file)
    scripted = torch.jit.load(io.BytesIO(file.getvalue()))
    for batch_size, time in ((5, 71), (1, 30), (5, 72), (3, 1), (2, 300)):
        x = torch.rand(batch_size, time * frame_size, *frame_shape)
        lengths = torch.linspace(1, 0.3, batch_size)
        assert_close(scripted(x, lengths), lobe(x, lengths), **CLOSE)
        assert_close(scripted(x), lobe(x), **CLOSE)
    with pytest.raises(torch.jit.Error, match="scripted in eval mode"):
        scripted.train()(x)


def test_a_lobe_that_is_scripted_in_training_mode_runs_in_both(network):
    expected, scripted = copy.deepcopy(network.train()), torch.jit.script(network)
    assert list(scripted.state_dict()) == list(expected.state_dict())
    for is_training in (True, False):
        x = torch.rand(4, 30, 20)
        assert_close(scripted.train(is_training)(x), expected.train(is_training)(x))
    with pytest.raises(RuntimeError, match="call_eval_before_scripting_to_save"):
        torch.jit.save(scripted, io.BytesIO())


@pytest.mark.parametrize("is_training", [True, False])
def test_scripting_a_container_keeps_its_keys(network, is_training):
    container = torch.nn.Sequential(network, torch.nn.Linear(256, 3)).train(is_training)
    state = copy.deepcopy(container.state_dict())
    scripted = torch.jit.script(container)
    assert list(container.state_dict()) == list(state)
    scripted(torch.rand(2, 40, 20))
    container.load_state_dict(state)
    assert_close(network.state_dict(), {k[2:]: v for k, v in state.items() if k[0] == "0"})


def test_a_brain_with_jit_trains_the_original_module(network):
    class Brain(sb.Brain):
        def compute_forward(self, batch, stage):
            return self.modules.network(batch[0])

        def compute_objectives(self, predictions, batch, stage):
            return (predictions - batch[1]).square().mean()

    expected = copy.deepcopy(network.train())
    dataset = torch.utils.data.TensorDataset(torch.rand(16, 40, 20), torch.rand(16, 256))
    for module, jit in ((network, True), (expected, False)):
        options = {"device": "cpu", "jit": jit, "noprogressbar": True}
        brain = Brain({"network": module}, lambda p: torch.optim.SGD(p, 0.01), run_opts=options)
        brain.fit(range(1), dataset, train_loader_kwargs={"batch_size": 8})
        assert isinstance(brain.modules.network, torch.jit.ScriptModule) == jit
    assert_close(network.state_dict(), expected.state_dict(), **CLOSE)
