"""The pretrained model that serves a site until it has samples of two classes."""

import functools
from pathlib import Path

from spamd.model import serialization
from spamd.model.model import Model

PATH = Path(__file__).with_name("starter.model")
CLASSES = ("ham", "spam")


@functools.cache
def load_starter() -> Model:
    return serialization.read_model(PATH)
