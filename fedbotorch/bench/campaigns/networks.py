"""The networks that the campaigns tune, and their search spaces.

The ranges are wide, as they are for a model that nobody has tuned before.
"""

from torch import Size, nn

from fedbotorch.space import Choice, Float, Int, SearchSpace
from fedbotorch.space.parameters import Parameter
from fedbotorch.space.search_space import Params

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}
# Torch's own settings for AdamW, on a small network.
DEFAULT: Params = {
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 1e-2,
    "schedule": "constant",
    "batch_size": 32,
    "activation": "relu",
    "width": 64,
    "dropout": 0.1,
    "layers": 1,
    "channels": 8,
}


def search_space(is_images: bool, batch_sizes: tuple[int, int]) -> SearchSpace:
    """Return ten parameters: the optimizer's, and those of a CNN or an MLP."""
    size: dict[str, Parameter] = (
        {"channels": Int(2, 16, log=True)} if is_images else {"layers": Int(1, 3)}
    )
    return SearchSpace(
        {
            "optimizer": Choice(["adamw", "sgd"]),
            "lr": Float(1e-6, 1.0, log=True),
            "momentum": Float(0.0, 0.99, when={"optimizer": ["sgd"]}),
            "weight_decay": Float(1e-6, 1.0, log=True),
            "schedule": Choice(["constant", "cosine"]),
            "batch_size": Int(*batch_sizes, log=True),
            "activation": Choice(list(_ACTIVATIONS)),
            "width": Int(4, 256, log=True),
            "dropout": Float(0.0, 0.8),
            **size,
        }
    )


def network(params: Params, shape: Size, classes: int) -> nn.Module:
    """Return a CNN if an input's `shape` is that of an image, and else an MLP."""
    activation, inputs = _ACTIVATIONS[params["activation"]], shape.numel()
    layers: list[nn.Module] = []
    if len(shape) == 3:
        convolution = nn.Conv2d(1, params["channels"], 4, stride=2, padding=1)
        layers += [convolution, activation(), nn.Flatten()]
        inputs = params["channels"] * (shape[1] // 2) * (shape[2] // 2)
    for _ in range(1 if layers else params["layers"]):
        width = params["width"]
        layers += [
            nn.Linear(inputs, width),
            activation(),
            nn.Dropout(params["dropout"]),
        ]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, classes))
