"""The hidden truth of the two made-up landscapes, and their grader. It needs only the standard library.

A case passes when its margin is above zero. The margin is a sum of normal terms, so the true score has a closed form.
"""

import math
import zlib
from collections.abc import Mapping
from hashlib import blake2b
from random import Random
from statistics import NormalDist
from typing import Any

STAGES = ("READ", "REASON", "WRITE")
KNOBS = ("ROLE", "RULES", "EXAMPLES", "FORMAT")
VARIANTS = 6
SEED_MARGIN = -0.9
DIFFICULTY_SD = 1.0
QUIRK_SD = 0.15
CALL_NOISE_SD = 0.2
# A third of the edits to the seed help. They are large, so that a few dozen items show what 160 would of smaller ones.
EDIT_EFFECT = NormalDist(-0.215, 0.5)


def _effects() -> dict[tuple[str, int], float]:
    """Each stage gets the same effects in another order, so none has more to gain. Variant 0 is the seed's."""
    effects: dict[tuple[str, int], float] = {}
    for stage in STAGES:
        edits = [(f"{stage}_{knob}", variant) for knob in KNOBS for variant in range(1, VARIANTS + 1)]
        Random(zlib.crc32(stage.encode())).shuffle(edits)
        effects |= {edit: EDIT_EFFECT.inv_cdf((place + 0.5) / len(edits)) for place, edit in enumerate(edits)}
    return effects


EFFECTS = _effects()


def normal(key: str) -> float:
    """A standard normal draw that depends only on `key`."""
    return NormalDist().inv_cdf((int.from_bytes(blake2b(key.encode(), digest_size=6).digest()) + 0.5) / 2**48)


def contribution(case: str, settings: Mapping[str, int]) -> float:
    """A setting has its effect on every case, and a quirk of its own on each."""
    return sum(EFFECTS.get(each, 0) + QUIRK_SD * normal(f"{case}/{each}") for each in settings.items())


def true_score(settings: Mapping[str, int], noisy_calls: int) -> float:
    spread = math.sqrt(DIFFICULTY_SD**2 + len(settings) * QUIRK_SD**2 + noisy_calls * CALL_NOISE_SD**2)
    return NormalDist().cdf((SEED_MARGIN + sum(EFFECTS.get(each, 0) for each in settings.items())) / spread)


def score(item: dict[str, Any], output: Any) -> dict[str, Any]:
    """`output` is the last stage's reply, or the settings themselves where no model is called."""
    earned = float(output.split()[1]) if isinstance(output, str) else contribution(item["case"], output)
    passed = SEED_MARGIN + DIFFICULTY_SD * normal(item["case"]) + earned > 0
    return {"score": float(passed), "feedback": "Right." if passed else "Wrong."}
