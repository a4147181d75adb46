"""timm's models and PyTorch's modules, set up as the expected side of a comparison."""

import timm
import torch
from timm.models.resnet import BasicBlock, downsample_conv
from torch import nn

# The tensors are small, and PyTorch's threads spin for long on a busy machine.
torch.set_num_threads(1)


class ResNet8(nn.Sequential):
    """timm has no ResNet of three stages, so this one is put together from its blocks."""

    def __init__(self, num_classes=1000, in_chans=3):
        super().__init__()
        self.conv1 = nn.Conv2d(in_chans, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.act1 = nn.ReLU()
        self.layer1 = nn.Sequential(BasicBlock(16, 16))
        self.layer2 = nn.Sequential(BasicBlock(16, 32, 2, downsample_conv(16, 32, 1, 2)))
        self.layer3 = nn.Sequential(BasicBlock(32, 64, 2, downsample_conv(32, 64, 1, 2)))
        self.global_pool = timm.layers.SelectAdaptivePool2d(pool_type="avg", flatten=True)
        self.fc = nn.Linear(64, num_classes) if num_classes else nn.Identity()
        timm.models.ResNet.init_weights(self)


def create_model(name, **options):
    torch.manual_seed(0)
    return ResNet8(**options) if name == "resnet8" else timm.create_model(name, **options)


def randomise_vectors(module):
    """Fresh residual scales are about 0 and biases exactly so, which would hide whole branches."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in module.state_dict().items():
        if name.endswith("gain"):
            tensor.uniform_(0.5, 1.5, generator=generator)
        elif tensor.ndim == 1:
            centred = name.endswith(("bias", "running_mean"))
            tensor.uniform_(*((-0.2, 0.2) if centred else (0.25, 0.75)), generator=generator)
    return module


def arrays(module):
    """A copy of the state_dict."""
    return {name: tensor.numpy().copy() for name, tensor in module.state_dict().items()}


def copy_to_state(module, state):
    for name, tensor in module.state_dict().items():
        state[name] = tensor.numpy()


def random_tensor(*sizes, seed=0):
    """Float32 values as float64, so that both sides see the same numbers."""
    return torch.randn(sizes, generator=torch.Generator().manual_seed(seed)).double()
