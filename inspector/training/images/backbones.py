"""The supported timm and torchvision networks, and the loading of their initial weights."""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import nn

from inspector_models.errors import InputError

NO_WEIGHTS = "none"
TORCHVISION_WEIGHTS = "IMAGENET1K_V1"
# In every supported network, the convolutions end at the first child module with one of these names.
HEAD_MODULE_NAMES = ("avgpool", "global_pool", "pre_logits")


@dataclass(frozen=True)
class Architecture:
    """A network's display name, its native input size, and the module path of its output layer."""

    title: str
    side_px: int
    last_layer: str
    timm_tag: str | None = None  # of its default weights; None for a network that only torchvision has


ARCHITECTURES = {
    "alexnet": Architecture("AlexNet", 227, "classifier.6"),
    "googlenet": Architecture("GoogLeNet", 224, "fc"),
    "vgg16": Architecture("VGG16", 224, "head.fc", "tv_in1k"),
    "resnet50": Architecture("ResNet50", 224, "fc", "a1_in1k"),
    "inception_v3": Architecture("InceptionV3", 299, "fc", "tv_in1k"),
    "resnet18": Architecture("ResNet18", 224, "fc", "a1_in1k"),
}


@dataclass(frozen=True)
class Backbone:
    """A network with the source of its initial weights."""

    name: str  # a key of ARCHITECTURES
    weights: str  # a name in the network's library, a file path, or NO_WEIGHTS

    @property
    def architecture(self) -> Architecture:
        """The entry of ARCHITECTURES for `name`."""
        return ARCHITECTURES[self.name]

    @property
    def is_pretrained(self) -> bool:
        """Whether the initial weights are loaded rather than random."""
        return self.weights != NO_WEIGHTS

    @property
    def description(self) -> str:
        """The network's title and initial weights, for reports. It contains no directory path."""
        origin = f"starting from {Path(self.weights).name}" if self.is_pretrained else "trained from scratch"
        return f"{self.architecture.title} {origin}"

    def build_classifier(self, class_count: int) -> nn.Module:
        """Return the whole network, with a new last layer of `class_count` outputs.

        Its weights are deterministic, because the checkpoints of a resumed run are keyed by them.
        """
        torch.manual_seed(0)
        network = self._load_network()
        last_layer = self.architecture.last_layer
        feature_count = network.get_submodule(last_layer).get_parameter("weight").shape[1]
        network.set_submodule(last_layer, nn.Linear(feature_count, class_count))
        return network.eval()

    def build_trunk(self) -> nn.Sequential:
        """Return only the network's convolutional layers."""
        children = takewhile(
            lambda child: child[0] not in HEAD_MODULE_NAMES,
            self.build_classifier(class_count=1).named_children(),
        )
        return nn.Sequential(*(module for _, module in children)).eval()

    def validate_weights(self) -> None:
        """Raise InputError if `weights` cannot be loaded, so that a long run fails at its start."""
        if self.is_pretrained:
            self._load_network()

    def _load_network(self) -> nn.Module:
        load = self._load_from_timm if self.architecture.timm_tag else self._load_from_torchvision
        try:
            return load()
        # The hubs, their HTTP clients and the file formats all raise different exception types.
        except Exception as error:
            if Path(self.weights).is_file():
                raise InputError(
                    f"{self.weights}: not a state dictionary of {self.name}'s weights", code="invalid_model"
                ) from error
            raise InputError(
                f"{self.weights}: no such file, and no weights of that name could be downloaded",
                code="file_not_found",
                hint=f"use --weights {self.name}=FILE, or {self.name}={NO_WEIGHTS} to train from scratch",
            ) from error

    def _load_from_timm(self) -> nn.Module:
        if not self.is_pretrained:
            return timm.create_model(self.name)
        if Path(self.weights).is_file():
            return timm.create_model(self.name, True, pretrained_cfg_overlay={"file": self.weights})
        return timm.create_model(f"{self.name}.{self.weights}", True)

    def _load_from_torchvision(self) -> nn.Module:
        options: dict[str, Any] = {}
        if self.name == "googlenet":
            options = {"aux_logits": False, "init_weights": not self.is_pretrained}
        network: nn.Module = torchvision.models.get_model(self.name, **options)
        if not self.is_pretrained:
            return network
        if Path(self.weights).is_file():
            state = timm.models.load_state_dict(self.weights)
        else:
            state = torchvision.models.get_model_weights(self.name)[self.weights].get_state_dict()
        # GoogLeNet's published weights include two auxiliary classifiers, which only its pretraining used.
        network.load_state_dict({key: value for key, value in state.items() if not key.startswith("aux")})
        return network


def parse_backbones(network_options: list[str], weights_options: list[str]) -> list[Backbone]:
    """Return the backbones that the values of `--network` and `--weights` select.

    Each of `network_options` is a name, optionally followed by a dot and a timm tag. Each of
    `weights_options` is NETWORK=SOURCE, or just SOURCE if there is only one network.
    """
    sources = {}
    for option in network_options:
        name, _, tag = option.lower().partition(".")
        if name not in ARCHITECTURES:
            raise InputError(
                "--network: unknown network",
                code="invalid_option",
                expected=f"one of {', '.join(ARCHITECTURES)}",
                actual=repr(option),
            )
        sources[name] = tag or ARCHITECTURES[name].timm_tag or NO_WEIGHTS
    for option in weights_options:
        name, _, source = (option if "=" in option or len(sources) > 1 else f"{name}={option}").partition("=")
        if name.lower() not in sources or not source:
            raise InputError(
                "--weights: invalid value",
                code="invalid_option",
                expected=f"NETWORK=SOURCE for one of {', '.join(sources)}",
                actual=repr(option),
            )
        sources[name.lower()] = source
    return [Backbone(name, source) for name, source in sources.items()]


def list_scratch_notices(backbones: list[Backbone]) -> list[str]:
    """Return a notice for each of `backbones` that is not pretrained, naming the option that changes this."""
    return [
        f"{backbone.architecture.title} is trained from scratch. For pretrained weights, use --weights "
        f"{backbone.name}={backbone.architecture.timm_tag or TORCHVISION_WEIGHTS}, or {backbone.name}=FILE."
        for backbone in backbones
        if not backbone.is_pretrained
    ]
